"""The edge cases of the manual. Each topic's text and scenarios are in one TOML file here."""

from onceward_fuzz.edge_cases.loader import EdgeCase, Topic, read_topic

__all__ = ["CASES", "TOPICS", "EdgeCase", "Topic"]

_TOPIC_IDS_IN_READING_ORDER = (
    "civil-time",
    "missed-days",
    "starts",
    "settlement",
    "controls",
    "gateway",
    "loops",
    "lost-work",
    "holding-back",
)
TOPICS = {topic_id: read_topic(topic_id) for topic_id in _TOPIC_IDS_IN_READING_ORDER}
CASES = {case.id: case for topic in TOPICS.values() for case in topic.cases}
