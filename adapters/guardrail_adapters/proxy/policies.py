"""The policies that a proxy serves, kept in step with their files."""

import logging
from functools import partial

from guardrail.cascade.cascade import Cascade
from guardrail.cascade.services import Services, refuse_unknown_detectors
from guardrail.config.guard import Config
from guardrail.telemetry import metrics
from guardrail_policies import PRESETS, load_policy
from guardrail_policies.files.watching import WatchedPolicy
from guardrail_policies.tightening import tightened

log = logging.getLogger("guardrail.policy")

POLL_SECONDS = 0.25

Watched = dict[str, WatchedPolicy]


def watch_policies(config: Config) -> Watched:
    """Load every policy that the config names, ready to be read again when its file changes."""
    named = [config.policy, *(key.policy for key in config.proxy.keys)]
    named += config.proxy.policies.values()
    watched = {source: WatchedPolicy.open(source) for source in named if source is not None}
    for each in watched.values():
        each.vet = partial(refuse_unknown_detectors, known=list(config.detectors))
        each.vet(each.policy)
    return watched


def poll_policies(watched: Watched, report: bool) -> bool:
    """Read again the policies whose files have changed. True if there were any."""
    changed = [each for each in watched.values() if each.poll()]
    for each in changed:
        metrics.POLICY_RELOADS.add(1, "refused" if each.error else "applied")
        if report and each.error:
            log.error("the last good policy stays in force: %s", each.error)
        elif report:
            log.info("policy %s is in force, from %s", each.policy.digest()[:12], each.path)
    return bool(changed)


class Cascades:
    """Keeps a cascade for each policy, and for each way in which a caller has tightened it."""

    def __init__(self, config: Config, watched: Watched, services: Services) -> None:
        self._watched = watched
        self._services = services
        self._offered = config.proxy.policies
        self._made: dict[tuple[str, str | None, bool], Cascade] = {}
        for each in watched.values():
            each.vet = services.refuse_unmet_needs
        self.renew()

    @property
    def offered(self) -> list[str]:
        """The names of the policies that a caller may add with `x-guardrail-policy`."""
        return [*PRESETS, *self._offered]

    @property
    def has_refused_reload(self) -> bool:
        """Whether a policy file is now invalid, so that its last good version is in force."""
        return any(each.error for each in self._watched.values())

    def renew(self) -> None:
        """Build the cascades anew from the policies as they now stand."""
        self._made = {
            (source, None, False): Cascade(each.policy, self._services)
            for source, each in self._watched.items()
        }

    def get(self, source: str, added: str | None = None, fail_closed: bool = False) -> Cascade:
        """The cascade for the policy at `source`, with the policy named `added` on top.

        With `fail_closed`, a check that fails blocks, whatever the policy's `on_error` says.
        """
        made = self._made
        key = (source, added, fail_closed)
        if key not in made:
            policy = made[source, None, False].policy
            if added in self._offered:
                policy = tightened(policy, made[self._offered[added], None, False].policy)
            elif added is not None:
                policy = tightened(policy, load_policy(added))
            if fail_closed:
                policy = policy.model_copy(update={"on_error": "block"})
            made[key] = Cascade(policy, self._services)
        return made[key]
