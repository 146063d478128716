"""The source of randomness for one scenario of a campaign."""

from random import Random


class ScenarioRandom(Random):
    """Depends only on `campaign_seed` and `index`, and not on which worker runs the scenario.

    A generator reads `campaign_seed` to make one choice for the whole campaign, such as the order
    in which its scenarios go through a table.
    """

    def __init__(self, campaign_seed: int, index: int) -> None:
        super().__init__(f"{campaign_seed}/{index}")
        self.campaign_seed = campaign_seed
