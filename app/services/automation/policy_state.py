"""What a policy remembers between its runs. This is stored as JSON, so a new field needs a default."""

import msgspec


class TrainingRows(msgspec.Struct):
    """The recorded rows from the prediction time `since` on, and of those at that very time, from `position` on."""

    reason: str
    since: int | None
    position: int = 0
    with_dataset: bool = False
    on_alarm: bool = False


class Trial(msgspec.Struct):
    """A version that is compared with the live one on the outcomes from the prediction time `since` on.

    There were `counted` of those at the last look, which gave `n` and `ratio`. A refit by the policy has its `rows`.
    """

    version: int
    since: int
    counted: int = 0
    n: int = 0
    ratio: float | None = None
    rows: TrainingRows | None = None
    interruptions: int = 0


class PolicyState(msgspec.Struct):
    # The live version at the last run, and the highest number that has been a challenger.
    live: int | None = None
    judged: int = 0
    challenger: Trial | None = None
    # Versions that the policy replaced, at `promoted_at` the last time.
    former: list[Trial] = []
    promoted_at: int = 0
    # The last refit began at `refitted_at`, when the newest outcome was of the prediction time `learnt_until`.
    refitted_at: int | None = None
    learnt_until: int | None = None
    # Alarms raised up to this prediction time have had a refit, and the latest has had `tries` more.
    answered_until: int | None = None
    tries: int = 0
    # Rows before this prediction time are from before the change that the live version was refitted for.
    changed_at: int | None = None
    pruned_until: int | None = None

    @classmethod
    def of(cls, text: str) -> "PolicyState":
        return msgspec.json.decode(text, type=cls)
