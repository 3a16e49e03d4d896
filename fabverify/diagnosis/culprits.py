"""Names what to repair, and tells each culprit's story from the symptom down to the cause."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from fabverify.diagnosis.causes import nic_of, possible_causes
from fabverify.model.hostlist import fold
from fabverify.model.results import Culprit, Result

_SHARED = (
    "With no node that passes, look at what they share: the image, NCCL's settings, the switches."
)


def culprits_of(
    results: Sequence[Result], cabled_to: Mapping[tuple[str, str], str]
) -> Iterator[Culprit]:
    """One for each failure that nothing else explains. `results` have been through link_causes."""
    stories = _Stories(results)
    judged: defaultdict[tuple[str | None, ...], set[str]] = defaultdict(set)
    alike: defaultdict[tuple[object, ...], list[Result]] = defaultdict(list)
    for result in results:
        where = result.stage, result.test, result.check
        if result.status != "skip":
            judged[where].update(result.hosts)
        if result.status == "fail" and not result.explained_by:
            kind = result.link or (None if result.undecided else result.remedy)
            item = None if result.link else result.item
            alike[where, item, kind, result.undecided].append(result)
    for failures in alike.values():
        first = failures[0]
        hosts = tuple(dict.fromkeys(host for failure in failures for host in failure.hosts))
        is_everywhere = 1 < len(hosts) == len(judged[first.stage, first.test, first.check])
        if first.link:
            story = f"{stories.of(first)}; it affects {fold(hosts)}"
            yield Culprit("link", (), first.link, not first.undecided, story, first.remedy)
        elif is_everywhere and not first.cluster_wide and (len(hosts) > 2 or not first.undecided):
            story = f"every node has it, so the cause is shared: {stories.of(first)}"
            remedy = _SHARED if first.undecided else first.remedy
            yield Culprit("shared", hosts, nic_of(first), False, story, remedy)
        elif first.undecided:
            story = f"undecided: {stories.of(first)}"
            yield Culprit("shared", hosts, nic_of(first), False, story, first.remedy)
        else:
            yield from (_own(failure, stories.of(failure), cabled_to) for failure in failures)


def _own(failure: Result, story: str, cabled_to: Mapping[tuple[str, str], str]) -> Culprit:
    if not (nic := nic_of(failure)):
        return Culprit("node", failure.hosts, None, True, story, failure.remedy)
    port = cabled_to.get((failure.hosts[0], nic))
    story += f"; cabled to {port}" if port else ""
    return Culprit("nic", failure.hosts, nic, True, story, failure.remedy)


class _Stories:
    def __init__(self, results: Sequence[Result]) -> None:
        self._effects: defaultdict[str, list[Result]] = defaultdict(list)
        self._warnings: defaultdict[str, list[Result]] = defaultdict(list)
        self._perftest: defaultdict[str, set[str]] = defaultdict(set)
        for result in results:
            if result.status == "fail" and result.explained_by:
                self._effects[result.explained_by].append(result)
            elif result.status == "warn" and result.hosts and not result.test:
                self._warnings[result.hosts[0]].append(result)
            if result.stage == "perftest" and result.hosts:
                self._perftest[result.hosts[0]].add(result.status)

    def of(self, cause: Result) -> str:
        """As in: reaches 181 of about 365 GB/s; rail mlx5_4 ...; its PCIe link is x8."""
        chain = [cause]
        while effects := self._effects.get(chain[0].id):
            chain.insert(0, min(effects, key=lambda each: (not each.test, each.stage == "rail")))
        figures = [_shortfall(effect) for effect in chain[:-1] if effect.value and effect.typical]
        failed = [f"fails the {effect.stage} stage" for effect in chain[:-1] if effect.test]
        item = None if cause.cluster_wide else cause.item
        own = " ".join(filter(None, (item, cause.message, cause.test and f"({cause.stage} stage)")))
        return "; ".join([*(figures or failed[-1:]), own, *self._hints(cause)])

    def _hints(self, cause: Result) -> Iterator[str]:
        if not cause.test or cause.cluster_wide or cause.undecided:
            return
        host, nic = cause.hosts[0], nic_of(cause)
        for warning in self._warnings[host]:
            if warning.check in possible_causes(cause) and nic_of(warning) in (None, nic):
                yield f"perhaps because of {warning.check}: {warning.message}"
                break
        if cause.check.startswith("nccl.") and self._perftest[host] == {"pass"}:
            yield "perftest passes on every rail, so look at NCCL and the GPUs, not the network"


def _shortfall(result: Result) -> str:
    figures = f"reaches {result.value:.3g} of about {result.typical:.3g} {result.unit}"
    if not nic_of(result):
        return f"{figures} in the {result.stage} stage"
    return f"rail {result.item} {figures}" + " under perftest" * (result.stage == "perftest")
