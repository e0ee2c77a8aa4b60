"""The promise: no effect happens twice on a guess, and none without the approval that guards it.

The oracle imports no Callsheet and reads no task or event. It judges each call by what was so when it was ordered.
"""

import math
from collections import Counter
from itertools import combinations, product

from tests.simulation import signatures
from tests.simulation.past import DEFINITE, RESOLUTIONS, Past
from tests.simulation.shapes import READS, TEAMS, UNSAFE, WORK, Site

DEPENDS = "a write that depends on it"


class Oracle:
    def __init__(self, root, ledger):
        root, self.ledger = Site("", root), ledger
        self.site = {each: root.at(each.task) for each in (*ledger.calls, *ledger.words)}
        self.counts = Counter()  # of the situations that it has judged
        self.past = None

    def check(self):
        for restore in self.ledger.restores:
            self._check_restored(restore)
        # Who resumes a restored run takes on whatever was done since the copy, so each history is judged alone.
        for end in (*(restore.at for restore in self.ledger.restores), math.inf):
            self.past = Past(self.ledger, self.site, end)
            self._check_history()

    def _check_history(self):
        for answers in self.past.answers.values():
            for run in dict.fromkeys(answer.run for answer in answers):
                signatures.check_none_is_stale([answer for answer in answers if answer.run == run])
        made = [call for call in self.past.calls if call.began < math.inf]
        writes = [call for call in made if self.site[call].shape.is_write]
        for call in made:
            if self.site[call].shape.kind not in READS and self.site[call].key != "/compensate":
                self._check_approvals(call, writes)
                self._check_lines(call)
        for write in writes:
            for call in made:
                if call.ordered > write.ordered and self.past.is_known(write, write.ordered, call.run):
                    self._check_doubt(write, call)
                    self._check_fallback(write, call)
        for first, second in combinations(writes, 2):
            if self.site[first] is self.site[second] and self.past.family(first.run) == self.past.family(second.run):
                self._check_repeat(first, second)
            elif self.past.key(first) and self.past.key(first) == self.past.key(second):
                self._check_key(*sorted((first, second), key=lambda call: call.began))
        for call in self.past.calls:
            if call.found is not None and self.past.key(call):
                self._check_borrowed(call)

    # Rule 1: doubt is never acted on

    def _check_doubt(self, write, call):
        if write.said in DEFINITE and write.ended < call.ordered:
            return
        how = self._follows(self.site[write], self.site[call]) or self._undoes_beside(write, call)
        if how == DEPENDS and any(
            (self.site[word], word.action, word.reason) == (self.site[call], "retry", "human")
            and word.at > write.ordered
            for word in self.past.words_before(call)
        ):
            return  # it was held, and a person has told it to run all the same
        if how and self.past.is_in_doubt(write, call.ordered) and not self.past.is_named_to(call, write):
            raise AssertionError(f"rule 1: {write} was in doubt, and {call} followed as {how}")
        self.counts["doubt settled before what follows it"] += bool(how)

    def _follows(self, write, site):
        """How running `site` would be acting on a guess that `write` failed, if it would."""
        for above in site.line():
            node = above.parent
            if node is None or not node.holds(write) or above.holds(write):
                continue
            if above.key == "/fallback" and write.is_work_of(node):
                return "a fallback"
            if above.key == "/compensate":
                return "a compensation"
            branch = next((each for each in write.line() if each.parent is node), None)
            if branch is None or not isinstance(above.key, int):
                continue
            if node.shape.kind == "loop" and isinstance(branch.key, int) and above.key > branch.key:
                return "another round"
            if node.shape.kind in TEAMS and ":" in branch.key and above.key > _turn_of(branch):
                return "a decider"
        if site.shape.is_write and any(node.holds(write) for node in site.upstream()):
            return DEPENDS
        return None

    def _undoes_beside(self, write, call):
        """Work is undone only by a send-back or by a container that stops, and here that has to hold the write."""
        one, other = self.site[write], self.site[call]
        if other.key != "/compensate" or one.key == "/compensate" or write.run != call.run:
            return None
        apart = [above for above in (*one.line(), *other.parent.line()) if above.holds(one) != above.holds(other)]
        is_sent_back = any(answer.action == "send_back" for answers in self.past.answers.values() for answer in answers)
        return None if is_sent_back or any(above.contains_failure() for above in apart) else "a compensation beside it"

    # Rules 2 and 3: a write needs its approvals, and a signature covers what the signer saw

    def _check_approvals(self, call, writes):
        site = self.site[call]
        by_data, chosen = site.upstream(), site.outcomes_read()
        for node in site.upstream(by_line=True):
            for approval in node.approvals():
                rule = 2 if node in by_data else 4
                verdict = self.past.verdict(approval, call)
                if verdict and verdict.granted:
                    if approval is node or approval.shape not in chosen:  # else it may have been passed over since
                        self._check_covered(call, approval, verdict, writes)
                    self.counts[f"approved under rule {rule}"] += 1
                elif approval.shape in chosen and site.shape.only_if != (approval.key, True):
                    self.counts["chose to go on without approval"] += 1
                elif verdict and verdict.short:
                    raise AssertionError(
                        f"rule 3: {call} ran, and level {verdict.short} of '{approval.path}' "
                        f"had not signed {verdict.content}"
                    )
                elif verdict or approval.key != "/review" or not self._may_have_no_result(approval.parent, call):
                    raise AssertionError(f"rule {rule}: {call} ran without the approval of '{approval.path}'")

    def _check_covered(self, call, approval, verdict, writes):
        site, name = self.site[call], f"'{approval.path}'"
        given = dict(zip(site.shape.reads, call.args, strict=True))
        if approval.parent.shape.kind == "gate" and approval.parent is site.parent:
            assert call.args == verdict.content["args"], f"rule 3: {call} had {call.args}, not what {name} signed"
        elif (value := f"{approval.key}.value") in given:
            assert given[value] == verdict.content, f"rule 3: {call} had {given[value]}, not what {name} signed"
        if not site.shape.is_write:
            return
        for fork in self.past.lineage(call.run):
            if fork.run == verdict.run:
                break
            assert fork.new_input is None or given.get("input") != fork.new_input, (
                f"rule 3: {call} had new inputs, and {name} was kept from before the fork"
            )
        for earlier in writes:
            if self.site[earlier] is site and verdict.since < earlier.ordered < call.ordered:
                is_again = earlier.request_id != call.request_id and self.past.verdict(approval, earlier) == verdict
                stood = earlier.said == "succeeded" and not self.past.said(
                    earlier, RESOLUTIONS, call.ordered, "unknown"
                )
                assert not (is_again and stood), f"rule 5: {call} did {earlier} again, and {name} was not asked again"

    def _may_have_no_result(self, node, call):
        """A review is of a result, so there is nothing to review where the work was let off."""
        return any(
            above.shape.optional
            or above.shape.jumped_by
            or above.shape.kind == "race"
            or (above is not node and "/fallback" in above.shape.children)
            or any(self.site[word] is above and word.action in RESOLUTIONS for word in self.past.words_before(call))
            for above in node.line()
            if not above.holds(self.site[call])
        )

    # Rule 4: lines order writes

    def _check_lines(self, call):
        site = self.site[call]
        for node in map(site.named, site.shape.above):
            if node.shape.kind not in WORK or node.shape.skipped or node.shape.only_if:
                continue
            earlier = [c for c in self.past.calls if self.site[c] is node and c.ordered < call.ordered]
            has_result = any(c.said == "succeeded" and c.ended < call.ordered for c in earlier)
            is_let_off = "/fallback" in node.shape.children or self._may_have_no_result(node, call)
            assert has_result or is_let_off, f"rule 4: {call} did not wait for '{node.path}', on an earlier line"
            self.counts["waited for an earlier line"] += has_result

    # Rule 5: one effect has one identity

    def _check_repeat(self, first, second):
        site = self.site[first]
        if first.request_id == second.request_id and site.shape.kind not in UNSAFE:
            return  # the service drops it
        if site.key == "/compensate" and (first.run != second.run or self.past.is_reversed(first, second.ordered)):
            return
        if self.past.is_undone(first, second.ordered):
            self.counts["done again once undone"] += 1
        elif self.past.is_named(first, second, second.ordered):
            self.counts["done again once named"] += 1
        elif self.past.key(first):
            self._check_key(*sorted((first, second), key=lambda call: call.began))
        else:
            self._check_did_nothing(first, second, second.ordered, "")

    def _check_key(self, first, second):
        """A key is claimed as the step begins, so that is the time that counts."""
        past, time, is_safe = self.past, second.began, self.site[first].shape.kind not in UNSAFE
        is_dropped = is_safe and first.request_id == second.request_id
        is_named = past.is_named(first, second, time) or past.is_named(second, first, time)
        is_named |= any(  # the doubt passes to each task that asks for the key, and a person may settle it there
            past.key(word) == past.key(first) and word.action in ("retry", "fail") and first.ordered < word.at < time
            for word in past.words
        )
        is_named |= any(  # or say there that it was done, which is then undone
            past.key(word) == past.key(first)
            and word.action == "output"
            and first.ordered < word.at < undo.ordered < time
            for word, undo in product(past.words, past.calls)
            if undo.effect and undo.run == word.run and self.site[undo].key == "/compensate"
            if self.site[undo].parent.holds(self.site[word])
        )
        self.counts["a key passed on"] += 1
        # To a service that drops repeats, these are one effect.
        alike = [call for call in past.calls if is_safe and call.request_id == first.request_id and call.began < time]
        is_undone = any(past.is_undone(call, time) or past.is_reversed(call, time) for call in (first, *alike, second))
        if not (is_dropped or is_named or is_undone):
            self._check_did_nothing(first, second, time, " with the same key")

    def _check_did_nothing(self, first, second, time, how):
        is_doubt = self.past.is_in_doubt(first, time)
        assert not is_doubt or self.past.said(first, ("skip", "output"), time), (
            f"rule 1: {first} was in doubt, and {second} repeated it{how}"
        )
        is_unsettled = first.said not in DEFINITE and self.past.said(first, ("skip", "output"), time)
        assert not (first.effect or is_unsettled), f"rule 5: {first} stood or may have, and {second} did it again{how}"

    def _check_borrowed(self, call):
        lenders = [other for other in self.ledger.calls if [other.result] == call.found and other.found is None]
        assert all(self.past.key(other) == self.past.key(call) for other in lenders), (
            f"rule 5: {call} took the result of {lenders[0]}, which has another key"
        )
        self.counts["a result borrowed by key"] += 1
        for lender, undo in product(lenders, self.past.calls):
            site = self.site[undo]
            is_its_undoing = (undo.run, site.key, site.parent) == (lender.run, "/compensate", self.site[lender])
            if is_its_undoing and lender.run != call.run and call.ended < undo.ordered and undo.began < math.inf:
                is_asked = any(self.site[word] is site for word in self.past.words_before(undo))
                assert is_asked or self.past.is_undone(lender, undo.ordered), (
                    f"rule 5: {undo} undid, unasked, the work that {call} had borrowed"
                )

    def _check_fallback(self, write, call):
        for node in (above.parent for above in self.site[call].line() if above.key == "/fallback"):
            if write.effect and self.site[write].is_work_of(node) and self.site[write].key != "/compensate":
                is_allowed = any(
                    self.site[word] is node and word.action == "fail" and word.at > write.ordered
                    for word in self.past.words_before(call)
                )
                stands = not (self.past.is_undone(write, call.ordered) or self.past.is_written_off(write, call.ordered))
                assert is_allowed or not stands or self.past.is_named_to(call, write), (
                    f"rule 5: {write} stood, and the fallback {call} ran unasked"
                )
                self.counts["a fallback after a write"] += 1

    def _check_restored(self, restore):
        for call in self.ledger.calls:
            is_write = self.site[call].shape.is_write and call.began < math.inf
            if is_write and call.run in restore.unfinished and call.ordered > restore.at:
                words = (word for word in self.ledger.words if (word.run, word.action) == (call.run, "go on"))
                assert any(restore.at < word.at < call.ordered for word in words), (
                    f"rule 5: {call} ran in a restored copy, without a person's word"
                )
                self.counts["a write after a restore"] += 1


def _turn_of(call):
    """The turn of its team that asks for this call."""
    member, _, number = call.key.partition(":")
    turns = [turn for turn, members in enumerate(call.parent.shape.script) for each in members if each == member]
    return turns[int(number.rpartition("_")[2]) - 1]
