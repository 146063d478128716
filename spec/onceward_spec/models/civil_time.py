r"""A daily schedule in a zone that changes its offset once, on a host whose clock can be set.

A day has DAY_LENGTH ticks, and days count from 1. At `transition_at` the zone's offset changes by
`shift`. A positive shift is a gap, a negative one is a fold, and a shift of a whole day at midnight
skips that day. Init chooses the transition and the daily time, so every combination is checked.

The actions say how a scheduler computes due days. The properties use only what a person can read
on the wall clock, so they do not depend on that computation.

    Days == 1..DAY_COUNT
    Instants == 0..(DAY_COUNT * DAY_LENGTH - 1)
    Wall(t) == IF t < zone.transition_at THEN t ELSE t + zone.shift
    DueWall(d) == (d - 1) * DAY_LENGTH + zone.daily_time
    Occurs(d) == \E t \in Instants : Wall(t) \div DAY_LENGTH + 1 = d
    Reached == {d \in Days : Occurs(d) /\ \E t \in 0..now : Wall(t) >= DueWall(d)}
    Min(S) == CHOOSE x \in S : \A y \in S : x <= y
    Max(S) == CHOOSE x \in S : \A y \in S : x >= y
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import override

from onceward_spec.models.tla import (
    Model,
    Record,
    action,
    action_property,
    assumption,
    constant,
    invariant,
    leads_to,
    replace,
    weakly_fair_action,
    witness,
)

NO_DAY = 0
NO_INSTANT = -1


class ZonedSchedule(Record, frozen=True):
    """The zone's one transition, and the tick of each day at which the schedule is due."""

    transition_at: int
    shift: int
    daily_time: int

    def get_wall_time(self, instant: int) -> int:
        """Return the number of ticks that the zone's wall clock shows at `instant`."""
        return instant if instant < self.transition_at else instant + self.shift


class CivilTimeState(Record, frozen=True):
    """The host's clock, what the scheduler stores, and the passages that have started."""

    zone: ZonedSchedule
    now: int = 0
    last_daily: int = NO_DAY
    last_due_at: int = NO_INSTANT
    started: tuple[int, ...] = ()  # The day of each passage, in order.


class CivilTimeModel(Model[CivilTimeState]):
    """Each civil day that occurs gets at most one passage, and the latest due day gets one."""

    name = "civil-time"

    DAY_COUNT = constant(3, deep=4)
    DAY_LENGTH = constant(4)
    GAP_IS_DUE_AT_ITS_END = assumption(
        "gap-is-due-at-its-end", "A daily time that falls in a gap is due when the gap ends."
    )
    SKIPPED_DAY_IS_NEVER_DUE = assumption(
        "skipped-day-is-never-due", "A civil day that the zone skips has no due instant."
    )
    FOLD_IS_DUE_ONCE = assumption(
        "fold-is-due-once", "The second occurrence of a repeated daily time is not due."
    )
    ONLY_THE_LATEST_DAY_STARTS = assumption(
        "only-the-latest-day-starts", "After missed days, only the latest of them is started."
    )
    EARLIER_DAYS_ARE_NOT_NEW = assumption(
        "earlier-days-are-not-new", "No day before lastDaily is new, whatever the clock says."
    )

    @cached_property
    def days(self) -> range:
        """The set Days."""
        return range(1, self.DAY_COUNT + 1)

    @cached_property
    def instants(self) -> range:
        """The set Instants."""
        return range(self.DAY_COUNT * self.DAY_LENGTH)

    def get_due_wall_time(self, zone: ZonedSchedule, day: int) -> int:
        """Return the wall time at which `day` is nominally due."""
        return (day - 1) * self.DAY_LENGTH + zone.daily_time

    def occurs(self, zone: ZonedSchedule, day: int) -> bool:
        """Return whether the wall clock of `zone` shows `day` at any instant."""
        return any(zone.get_wall_time(each) // self.DAY_LENGTH + 1 == day for each in self.instants)

    def get_reached_days(self, state: CivilTimeState) -> list[int]:
        """Return the days that occur and whose daily time the wall clock has reached, in order."""
        zone = state.zone
        highest_wall_time = max(map(zone.get_wall_time, range(state.now + 1)))
        return [
            day
            for day in self.days
            if highest_wall_time >= self.get_due_wall_time(zone, day) and self.occurs(zone, day)
        ]

    @override
    def describe_bounds(self) -> str:
        return (
            f"{self.DAY_COUNT} days of {self.DAY_LENGTH} ticks; any daily time; one gap, fold or"
            " skipped day at any tick of day 2; any outages and clock changes"
        )

    def init(self) -> Iterator[CivilTimeState]:
        r"""The zone has a transition at some tick of day 2. Nothing has started.

        Init == /\ zone \in [transition_at : DAY_LENGTH..(2 * DAY_LENGTH - 1),
                             shift : {-2, -1, 1, 2, DAY_LENGTH}, daily_time : 0..(DAY_LENGTH - 1)]
                /\ now = 0 /\ last_daily = 0 /\ last_due_at = -1 /\ started = <<>>
        """
        ticks, shifts = range(self.DAY_LENGTH), (-1, 1, -2, 2, self.DAY_LENGTH)
        for shift, tick, daily_time in product(shifts, ticks, ticks):
            yield CivilTimeState(ZonedSchedule(self.DAY_LENGTH + tick, shift, daily_time))

    def get_due_instants(self, zone: ZonedSchedule, day: int) -> list[int]:
        r"""Return the instants at which the scheduler considers `day` due.

        DueInstants(d) ==
          LET matches == {t \in Instants : Wall(t) = DueWall(d)}
              in_gap == DueWall(d) \in zone.transition_at..(zone.transition_at + zone.shift - 1)
          IN IF matches # {} THEN (IF FOLD_IS_DUE_ONCE THEN {Min(matches)} ELSE matches)
             ELSE IF in_gap /\ GAP_IS_DUE_AT_ITS_END /\ (SKIPPED_DAY_IS_NEVER_DUE => Occurs(d))
             THEN {zone.transition_at} ELSE {}
        """
        wall_time = self.get_due_wall_time(zone, day)
        if matches := [each for each in self.instants if zone.get_wall_time(each) == wall_time]:
            return matches[:1] if self.FOLD_IS_DUE_ONCE else matches
        is_in_gap = zone.transition_at <= wall_time < zone.transition_at + zone.shift
        is_skipped = self.SKIPPED_DAY_IS_NEVER_DUE and not self.occurs(zone, day)
        is_due = is_in_gap and self.GAP_IS_DUE_AT_ITS_END and not is_skipped
        return [zone.transition_at] if is_due else []

    @action("time-passes")
    def advance_clock(self, state: CivilTimeState) -> Iterator[CivilTimeState]:
        r"""The clock moves forwards by any amount before the scheduler's next wake.

        AdvanceClock == now' \in {t \in Instants : t > now}
        """
        for instant in self.instants[state.now + 1 :]:
            yield replace(state, now=instant)

    @action("clock-is-set-back")
    def roll_back_clock(self, state: CivilTimeState) -> Iterator[CivilTimeState]:
        r"""The clock is set back by any amount.

        RollBackClock == now' \in 0..(now - 1)
        """
        for instant in range(state.now):
            yield replace(state, now=instant)

    @weakly_fair_action("start-passage")
    def start_passage(self, state: CivilTimeState) -> Iterator[CivilTimeState]:
        r"""The scheduler wakes, and runs the passage of a day that is due and new.

        StartPassage ==
          LET DueBy(d) == {t \in DueInstants(d) : t <= now}
              due == {d \in Days : DueBy(d) # {}}
              candidates == IF ONLY_THE_LATEST_DAY_STARTS /\ due # {} THEN {Max(due)} ELSE due
          IN \E d \in candidates :
               /\ \/ d > last_daily
                  \/ d = last_daily /\ Max(DueBy(d)) > last_due_at
                  \/ d < last_daily /\ ~EARLIER_DAYS_ARE_NOT_NEW
               /\ last_daily' = d /\ last_due_at' = Max(DueBy(d)) /\ started' = Append(started, d)
        """
        due_at_by_day = {
            day: instant
            for day in self.days
            for instant in self.get_due_instants(state.zone, day)
            if instant <= state.now
        }
        due = list(due_at_by_day.items())
        for day, due_at in due[-1:] if self.ONLY_THE_LATEST_DAY_STARTS else due:
            if (
                day > state.last_daily
                or (day == state.last_daily and due_at > state.last_due_at)
                or (day < state.last_daily and not self.EARLIER_DAYS_ARE_NOT_NEW)
            ):
                started = (*state.started, day)
                yield replace(state, last_daily=day, last_due_at=due_at, started=started)

    NEXT = (advance_clock, roll_back_clock, start_passage)

    # Properties.

    @invariant("type-ok")
    def type_ok(self, state: CivilTimeState) -> bool:
        r"""Every variable has a value of its type.

        TypeOk == /\ now \in Instants /\ last_due_at \in Instants \cup {-1}
                  /\ last_daily \in Days \cup {0} /\ started \in Seq(Days)
        """
        return (
            state.now in self.instants
            and state.last_due_at in (NO_INSTANT, *self.instants)
            and state.last_daily in (NO_DAY, *self.days)
            and set(state.started).issubset(self.days)
        )

    @invariant("once-per-day")
    def once_per_day(self, state: CivilTimeState) -> bool:
        r"""No day has two passages.

        OncePerDay == \A i, j \in DOMAIN started : i # j => started[i] # started[j]
        """
        return len(set(state.started)) == len(state.started)

    @invariant("no-day-is-dropped")
    def no_day_is_dropped(self, state: CivilTimeState) -> bool:
        r"""The latest day whose time was reached can start at once, even if that time is in a gap.

        NoDayIsDropped == (\E d \in Reached : d > last_daily)
                            => ENABLED (StartPassage /\ last_daily' >= Max(Reached))
        """
        latest_day = max(self.get_reached_days(state), default=NO_DAY)
        startable_days = (successor.last_daily for successor in self.start_passage(state))
        return latest_day <= state.last_daily or any(day >= latest_day for day in startable_days)

    @action_property("civil-time")
    def civil_time(self, state: CivilTimeState, successor: CivilTimeState) -> bool:
        r"""A passage starts only for a day that occurs, once the wall clock has reached its time.

        CivilTime == started' # started => last_daily' \in Reached
        """
        is_start = successor.started != state.started
        return not is_start or successor.last_daily in self.get_reached_days(state)

    @action_property("no-backlog")
    def no_backlog(self, state: CivilTimeState, successor: CivilTimeState) -> bool:
        r"""No passage starts for a day once the wall clock has reached the time of a later day.

        NoBacklog == started' # started => \A d \in Reached : d <= last_daily'
        """
        is_start = successor.started != state.started
        return not is_start or all(
            day <= successor.last_daily for day in self.get_reached_days(state)
        )

    @action_property("rollback")
    def rollback(self, state: CivilTimeState, successor: CivilTimeState) -> bool:
        """No passage starts for a day before that of an earlier passage.

        Rollback == last_daily' >= last_daily
        """
        return successor.last_daily >= state.last_daily

    @leads_to("due-work-starts")
    def due_work_starts(self, state: CivilTimeState) -> tuple[bool, bool]:
        r"""A new day whose time was reached gets its passage, unless the clock is set back.

        DueWorkStarts == LET is_due == \E d \in Reached : d > last_daily
                         IN is_due ~> ~is_due
        """
        is_due = any(day > state.last_daily for day in self.get_reached_days(state))
        return is_due, not is_due

    @witness("passage-starts-at-the-end-of-a-gap")
    def passage_starts_at_end_of_gap(self, state: CivilTimeState) -> bool:
        """The last passage was due at a wall time other than the nominal one."""
        wall_time = state.zone.get_wall_time(state.last_due_at)
        is_shifted = wall_time != self.get_due_wall_time(state.zone, state.last_daily)
        return state.last_daily != NO_DAY and is_shifted

    @witness("skipped-day-is-passed")
    def skipped_day_is_passed(self, state: CivilTimeState) -> bool:
        """Days 1 and 3 have run, in a zone that has no day 2."""
        return state.started == (1, 3) and not self.occurs(state.zone, 2)

    @witness("daily-time-is-repeated")
    def daily_time_is_repeated(self, state: CivilTimeState) -> bool:
        """The wall clock shows the daily time of the last passage for the second time."""
        wall_time = self.get_due_wall_time(state.zone, state.last_daily)
        return state.now > state.last_due_at and state.zone.get_wall_time(state.now) == wall_time
