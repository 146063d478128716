"""The disk space of run output and of receipts is bounded."""

import asyncio

from service_fixtures import RUN_FOREVER, wait_for_pid, wait_until

from onceward_service.continuation.receipts import prune_receipts
from onceward_service.continuation.requests import apply_issue_request
from onceward_service.continuation.views import read_issue_view
from onceward_service.gateway.messages import IssueRequest
from onceward_service.service import ServiceOptions, run_service
from onceward_spec.continuation.commands import AddComment, Create


def test_oldest_output_of_ended_runs_is_deleted_beyond_the_limit(project):
    write_output = "yes | head -c 400000; echo end"
    project.start_service("--output-limit", "1")
    project.create_issue("active", f"{write_output}; {RUN_FOREVER}")
    wait_for_pid()
    for issue_id in ("first", "second", "third"):
        project.create_issue(issue_id, write_output, "--report-on-exit")
        project.wait_for_issue(issue_id, "done")
    wait_until(lambda: "error" in project.run_json("issue", "logs", "first", status=None))
    assert "--output-limit" in project.run_json("issue", "logs", "first", status=2)["error"]
    assert project.show_issue("first")["result"] == "end"
    remaining = {path.name for path in project.directory.runs_path.iterdir()}
    assert remaining == {"active.1", "second.1", "third.1"}


def test_request_is_never_applied_twice_after_its_receipt_is_deleted(project):
    def build_comment(index):
        return IssueRequest(
            f"req-{index}", (AddComment("job", f"c{index}", "text"),), issued_at=index
        )

    async def check():
        async with run_service(ServiceOptions(project.directory), print) as service:

            async def apply(request):
                return await apply_issue_request(service.continuation, request)

            await apply(IssueRequest("req-1", (Create("job", "Job", ""),), issued_at=1))
            for index in range(2, 6):
                await apply(build_comment(index))
            await prune_receipts(service.store, 2)
            keys = await service.store.list_key_suffixes("issue-key/job/")
            assert keys == ["comment/c4", "comment/c5", "request/req-4/0", "request/req-5/0"]
            results = [await apply(build_comment(index)) for index in (3, 4, 6)]
            assert [result.outcome for result in results] == ["refused", "repeated", "completed"]
            assert "too old" in results[0].detail
            assert len((await read_issue_view(service.continuation, "job")).comments) == 5

    asyncio.run(check())
