"""A child of `work --persistent`: any program that speaks lines of JSON, one job at a time.

docs/reference/child-protocol.md describes the lines.
"""

from codecs import BOM_UTF8
from time import monotonic

from qctl import redaction
from qctl.format import checks, envelope, json_lines
from qctl.models import datetime_from_ms
from qctl.worker.children import ANSWER_DESCRIPTOR, answers
from qctl.worker.children.child import BadAnswer, Child, Delivery
from qctl.worker.children.process import ChildProcess, Launcher
from qctl.worker.dispatcher import Dispatcher
from qctl.worker.job import JobOutcome
from qctl.worker.runners.program import Program

# An answer has room for a payload of the largest size, and for the answer's other fields.
_MAX_LINE_BYTES = checks.MAX_PAYLOAD_BYTES + 64 * 1024
_HINT_AFTER_SECONDS = 10.0
_SILENCE_HINT = (
    f"no child has written a whole line to file descriptor {ANSWER_DESCRIPTOR} yet. "
    "An answer needs a line break and a flush"
)
_QUOTED_BYTES = 200  # how much of a bad line goes in the reason


class SilenceHint:
    """Whether any child of a worker has written a line. Until then, a slow job gets a hint.

    A new program that answers on stdout, or does not flush, would otherwise hang without a word.
    """

    def __init__(self) -> None:
        self.has_read_a_line = False
        self.is_logged = False


class PersistentChild(Child):
    def __init__(
        self,
        dispatcher: Dispatcher,
        program: Program,
        hint: SilenceHint,
        launcher: Launcher,
        slots: int,
    ) -> None:
        super().__init__(dispatcher, ChildProcess(launcher, program), slots)
        self._default_snooze = program.snooze_seconds
        self._hint = hint

    def tick(self) -> None:
        if self._hint.has_read_a_line or self._hint.is_logged:
            return
        delivery = self.deliveries.get(self.jobs_sent)
        if delivery and monotonic() > delivery.sent_at + _HINT_AFTER_SECONDS:
            self._hint.is_logged = True
            self._dispatcher.log.about(delivery.job, "waiting", reason=_SILENCE_HINT)

    def _outcome(self, delivery: Delivery, started: list[Delivery]) -> JobOutcome:
        outcome = super()._outcome(delivery, started)
        if outcome.kind == "timeout" and not self._hint.has_read_a_line:
            return outcome._replace(cause=f"timeout, and {_SILENCE_HINT}")
        return outcome

    def _encode(self, delivery: Delivery) -> bytes:
        job = delivery.job
        lease_until = datetime_from_ms(job._lease_until_ms)
        claim = envelope.to_claim(job._envelope, job.queue, job._receipt, job.attempt, lease_until)
        record = json_lines.claim_record(claim)
        del record["receipt"]
        return json_lines.json_line_with_payload(record, claim.encoding, claim.payload)

    def _check_partial_line(self, start: bytearray) -> None:
        _check_size(start)
        if bytes(start[:_QUOTED_BYTES]).lstrip(BOM_UTF8).lstrip()[:1] not in (b"{", b""):
            raise BadAnswer(answers.NOT_JSON, _quote(start))

    def _on_line(self, line: bytes) -> None:
        self._hint.has_read_a_line = True
        if not line.strip():
            return
        try:
            self._on_answer(line)
        except BadAnswer as problem:
            raise BadAnswer(problem.cause, problem.detail or _quote(line)) from None

    def _on_answer(self, line: bytes) -> None:
        _check_size(line)
        answer = answers.Answer(line)
        delivery = self.deliveries.get(self.jobs_sent)
        # Until the child has read the message, a line can only be about an earlier message. Its
        # id proves nothing, because a retry has the same id.
        if not (delivery and self.has_read(delivery)):
            raise BadAnswer("the child answered while it had no job")
        job = delivery.job
        answer.check_id(job.id)
        if answer.is_progress:
            job.progress(answer.text_of("progress"))
            return
        outcome = answer.outcome(job, self._dispatcher.options.next_queue, self._default_snooze)
        if outcome.kind in ("retry", "fail") and not outcome.detail:
            self.process.copy_stderr()
            outcome = outcome._replace(detail=self.process.stderr_since(delivery.stderr_offset))
        self._finish(delivery, outcome)


def _check_size(line: bytes | bytearray) -> None:
    if len(line) > _MAX_LINE_BYTES:
        raise BadAnswer("the child's answer is larger than 16 MiB")


def _quote(line: bytes | bytearray) -> str:
    start = line[: _QUOTED_BYTES + redaction.MARGIN_BYTES].decode(errors="replace")
    return checks.encode_reason(start, _QUOTED_BYTES).decode()
