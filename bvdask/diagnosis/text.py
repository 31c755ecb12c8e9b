"""A vectorizer for text with missing values, which no spec of scikit-learn's classes can fill."""

from typing import Any

from sklearn.feature_extraction.text import TfidfVectorizer


class MissingTextVectorizer(TfidfVectorizer):
    """`TfidfVectorizer`, with a missing value read as an empty document."""

    def decode(self, doc: Any) -> str:
        return doc if isinstance(doc, str) else ""
