"""Checks the runs of scheduled jobs against the slots of their schedules.

`run_log` collects the rows of each job, and `merging` reduces them to one for each run.
`job_checker` drives the rest. `segments` finds the schedule that applies, which is stated or comes
from `inference`. `timetable` lists that schedule's slots, and `assignment` gives each run one.
`slot_rules` then reports duplicates and backlogs, and `liveness` reports what did not run.
"""
