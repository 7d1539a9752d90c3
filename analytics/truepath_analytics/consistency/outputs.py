"""How alike the outputs of a task's runs are."""

import importlib
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import hypot, log

import numpy as np
from numpy.typing import ArrayLike
from rapidfuzz.distance import Indel

from truepath_analytics.consistency.pairs import as_text, equal_share, pairs_of, score_pairs
from truepath_collector.errors import UserError

Embedder = Callable[[list[str]], ArrayLike]

# Chinese and Japanese have no spaces, so each of their characters is a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")


@dataclass(frozen=True)
class OutputSimilarity:
    """Means over pairs of runs."""

    exact: float
    rouge_l: float
    tfidf_cosine: float
    embedding_cosine: float | None


def output_similarity(
    outputs: Iterable[str], *, embed: Embedder | None = None, seed: int = 0
) -> OutputSimilarity | None:
    """None for fewer than two outputs."""
    texts = Counter(outputs)
    if texts.total() < 2:
        return None
    if len(texts) == 1:
        return OutputSimilarity(1.0, 1.0, 1.0, 1.0 if embed else None)
    words = [_WORD.findall(text.casefold()) or [text] for text in texts]
    counts = list(texts.values())
    packed = as_text(words)
    pairs = pairs_of(counts, seed, packed)
    # Indel's normalised similarity is 2·LCS / (the two lengths), which is ROUGE-L's F1.
    rouge_l = pairs.mean(score_pairs(packed, pairs, Indel.normalized_similarity))
    embedded = _embedding_cosine(embed(list(texts)), counts) if embed else None
    return OutputSimilarity(equal_share(counts), rouge_l, _tfidf_cosine(words, counts), embedded)


def load_embedder(model: str) -> Embedder:
    """A sentence-transformers model, by its name on the hub or its folder."""
    try:
        library = importlib.import_module("sentence_transformers")
    except ImportError:
        raise UserError("Embeddings need Truepath's `embeddings` extra, which brings sentence-transformers.") from None
    try:
        encoder = library.SentenceTransformer(model)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot load the embedding model {model!r}: {error}") from None
    return lambda texts: np.asarray(encoder.encode(texts, show_progress_bar=False))


def _mean_cosine(squared_sum: float, self_products: float, runs: int) -> float:
    """For unit vectors, the products of all ordered pairs add up to the squared length of their sum."""
    return round((squared_sum - self_products) / (runs * (runs - 1)), 12)


def _tfidf_cosine(documents: list[list[str]], counts: list[int]) -> float:
    runs, bags = sum(counts), [Counter(words) for words in documents]
    having: dict[str, int] = {}
    for bag, count in zip(bags, counts, strict=True):
        for word in bag:
            having[word] = having.get(word, 0) + count
    rarity = {word: 1 + log((1 + runs) / (1 + count)) for word, count in having.items()}
    total = dict.fromkeys(having, 0.0)
    for bag, count in zip(bags, counts, strict=True):
        vector = [times * rarity[word] for word, times in bag.items()]
        scale = count / hypot(*vector)
        for word, value in zip(bag, vector, strict=True):
            total[word] += value * scale
    return max(0.0, _mean_cosine(hypot(*total.values()) ** 2, runs, runs))


def _embedding_cosine(embedded: ArrayLike, counts: list[int]) -> float:
    vectors = np.asarray(embedded, float)
    if vectors.ndim != 2 or len(vectors) != len(counts) or not np.isfinite(vectors).all():
        raise UserError("the embedder must return one vector of finite numbers for each text")
    units = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)
    weights = np.array(counts, float)
    return _mean_cosine(float(((weights @ units) ** 2).sum()), float(weights @ (units**2).sum(1)), sum(counts))
