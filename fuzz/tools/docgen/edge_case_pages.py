"""Writes the edge-case manual as Markdown: python -m docgen.edge_case_pages DOCS_DIRECTORY"""

import sys
from collections.abc import Iterator
from pathlib import Path

from docgen.markdown import format_table
from onceward_fuzz.edge_cases import CASES, TOPICS, EdgeCase, Topic
from onceward_fuzz.edge_cases.comparison import compare_case_traces
from onceward_fuzz.edge_cases.text import build_paragraphs, wrap_text
from onceward_spec.rules import RULES

PAGE_DIRECTORY = "edge-cases"
_GENERATED_NOTICE = "<!-- Generated from fuzz/onceward_fuzz/edge_cases by `make spec`. -->\n"
_INTRODUCTION = """\
# Edge cases

These are {case_count} situations in which the obvious code is wrong. Each case describes the
tempting mistake and the correct outcome, and shows two traces of the same steps. One trace is the
reference's. The other is that of a mutant, which is the reference with that mistake applied. Both
are produced by running the code.

```
onceward explain spring-gap                     # the same text, in a terminal
onceward explain spring-gap --save gap.json     # its steps, as a replay file
onceward replay gap.json -- CMD                 # your scheduler, on those steps
```

CMD is [an adapter](checking.md) for the case's profile. The `gateway` profile takes no adapter. If
a case's rule is implementation-defined, the outcome shown is the reference's, and a different one
may conform too.

## Reading a trace

Each numbered line is one step. It gives the local time at which the step ended, the action, and
after the colon its consequences. A step with no colon started nothing and archived nothing, which
is often what the case is about.

| In a trace | Meaning |
|---|---|
| passage | One run of a daily schedule: a coordinator agent, and every session that it starts |
| Job | The in-memory task that sleeps and wakes for one running schedule |
| shows | The schedule's state, as a user sees it |
| after a suspend | The time passed all at once, and timers that were due fired at its end |
| `store.commit` and the like | The port call into which a fault is injected |
| CRASH, RESTART | The process loses its memory and boots again |
| is delayed | The call stays open during later steps, whose changes may show only afterwards |
| reads, writes | Calls during overlapping steps. `v3` is the value of a key's third write. |
| `<-` | The violation. A mutant's trace starts where it differs from the reference's. |
"""


def render_pages() -> dict[str, str]:
    """Return the text of every page, by its path relative to the docs directory."""
    pages = {f"{PAGE_DIRECTORY}.md": _render_index()}
    for topic in TOPICS.values():
        pages[f"{PAGE_DIRECTORY}/{topic.id}.md"] = _render_topic(topic)
    return pages


def _render_index() -> str:
    parts = [_GENERATED_NOTICE + _INTRODUCTION.format(case_count=len(CASES))]
    for topic in TOPICS.values():
        parts.append(f"## {topic.title}\n")
        parts.append(_render_case_table(topic, f"{PAGE_DIRECTORY}/{topic.id}.md", "../spec"))
    return "\n".join(parts)


def _render_topic(topic: Topic) -> str:
    index_link = f"[The index](../{PAGE_DIRECTORY}.md) says how to read a trace."
    parts = [
        f"{_GENERATED_NOTICE}# {topic.title}\n",
        wrap_text(f"{topic.introduction} {index_link}") + "\n",
        _render_case_table(topic, "", "../../spec"),
    ]
    for case in topic.cases:
        parts += _render_case(case)
    return "\n".join(parts)


def _render_case_table(topic: Topic, topic_url: str, spec_url: str) -> str:
    rows = []
    for case in topic.cases:
        rule = RULES[case.rule]
        rule_link = f"[{rule.id}]({spec_url}/{rule.component}.md#{rule.id})"
        kind = "" if rule.is_required else ", implementation-defined"
        case_link = f"[{case.id}]({topic_url}#{case.id})"
        rows.append((case_link, case.title, rule_link + kind, case.profile))
    return format_table(("Case", "Situation", "Rule", "Profile"), rows)


def _render_case(case: EdgeCase) -> Iterator[str]:
    yield f'<a id="{case.id}"></a>\n\n## {case.title}\n'
    for label, prose, listing in build_paragraphs(case, compare_case_traces(case)):
        yield wrap_text(f"**{label}.** {prose}") + "\n"
        if listing:
            yield "\n".join(("```", *listing, "```\n"))


if __name__ == "__main__":
    docs_directory = Path(sys.argv[1])
    (docs_directory / PAGE_DIRECTORY).mkdir(exist_ok=True)
    for relative_path, text in render_pages().items():
        (docs_directory / relative_path).write_text(text, "utf-8")
