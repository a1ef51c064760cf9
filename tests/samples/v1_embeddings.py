"""The function that the samples of a search and of its cache name."""


def by_topic(texts):
    return [[float(word in text.lower()) for word in ("history", "recorded", "makes")] for text in texts]
