// Civil time for a daily clock, {time: "HH:MM", zone}. Instants are Unix milliseconds.

const toZonedTime = (zone, instant) =>
  Temporal.Instant.fromEpochMilliseconds(instant).toZonedDateTimeISO(zone);

/** Returns the UTC offset of `zone` at `instant` in ms. Throws a RangeError for an unknown zone. */
export function getOffset(zone, instant) {
  return toZonedTime(zone, instant).offsetNanoseconds / 1_000_000;
}

/** Returns whether `time` has the form HH:MM and `zone` is a known time zone. */
export function isValidClock({ time, zone }) {
  try {
    new Temporal.ZonedDateTime(0n, zone);
  } catch {
    return false;
  }
  return /^([01]\d|2[0-3]):[0-5]\d$/.test(time);
}

// Returns the instant at which `date` is due, or null if the zone skipped that whole date.
// "later" takes the second occurrence of a repeated time, and shifts a skipped time forward by the
// length of the gap. The reference chooses differently in both cases, and both choices conform.
function getDueInstant({ time, zone }, date) {
  const due = date.toPlainDateTime(time).toZonedDateTime(zone, { disambiguation: "later" });
  const dateExists = date.toZonedDateTime(zone).toPlainDate().equals(date);
  return dateExists ? due.epochMilliseconds : null;
}

/** Returns the first due instant of `clock` that is strictly later than `after`. */
export function nextDue(clock, after) {
  // A gap at the end of yesterday moves its due instant into today.
  const yesterday = toZonedTime(clock.zone, after).toPlainDate().subtract({ days: 1 });
  for (let date = yesterday; ; date = date.add({ days: 1 })) {
    const at = getDueInstant(clock, date);
    if (at !== null && at > after) return at;
  }
}

/** Returns the latest `day` (YYYY-MM-DD) of `clock` that is due at `now`, and its instant `at`. */
export function latestDue(clock, now) {
  for (let date = toZonedTime(clock.zone, now).toPlainDate(); ; date = date.subtract({ days: 1 })) {
    const at = getDueInstant(clock, date);
    if (at !== null && at <= now) return { day: date.toString(), at };
  }
}
