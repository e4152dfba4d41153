"""Loading the topic model, once a policy needs it."""

import threading

from guardrail._runtime.cores import default_threads
from guardrail.config.encoder import EncoderConfig
from guardrail.encoder.folder import SHIPPED
from guardrail.encoder.queue import EncoderQueue
from guardrail.encoder.scorer import Scorer
from guardrail.encoder.tiered.encoder import TieredEncoder
from guardrail.encoder.tiered.folder import TieredFolder
from guardrail.encoder.topics.encoder import TopicEncoder
from guardrail.encoder.topics.meaning import TopicFolder


class TopicService:
    """Holds the topic model for all the policies of a guard. It works with any encoder, or none."""

    def __init__(self, config: EncoderConfig, encoder: Scorer | None) -> None:
        self._config = config
        self._encoder = encoder
        self._lock = threading.Lock()
        self._queue: EncoderQueue | None = None

    def open(self) -> Scorer:
        """The model behind its queue. The first call loads it."""
        with self._lock:
            if self._queue is None:
                config = self._config
                model = load_topic_encoder(self._tokens(), config.threads or default_threads())
                self._queue = EncoderQueue(model, config.queue_characters, config.queue_seconds)
            return self._queue

    def close(self) -> None:
        """Stop its thread, if it was ever loaded."""
        if self._queue is not None:
            self._queue.close()

    def _tokens(self) -> TieredFolder:
        """The shipped encoder's tokenizer and table, which are large, so are not loaded twice."""
        model = self._encoder.encoder if isinstance(self._encoder, EncoderQueue) else None
        if isinstance(model, TieredEncoder) and model.folder.path == SHIPPED:
            return model.folder
        return TieredFolder.open(SHIPPED)


def load_topic_encoder(tokens: TieredFolder, threads: int) -> TopicEncoder:
    """The shipped topic model, on the CPU."""
    from guardrail.encoder.onnx_runner import CPU, OnnxRunner

    folder = TopicFolder.open()
    return TopicEncoder(folder, tokens, OnnxRunner([str(folder.graph)], CPU, threads))
