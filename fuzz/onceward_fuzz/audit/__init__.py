"""`onceward audit`: a verdict from the logs that a scheduler has already written.

`runner.run_audit` is the entry point. `reading` turns files into batches of rows. `schedules`
collects the runs of each job, assigns them to the slots of its schedule and checks the result.
`paperclip` does the same for the runs of an issue, which have no schedule. Both add to a
`report.AuditReport`, which `text_report`, `json_report` and `html_report` format.
"""
