"""A Haystack retrieval pipeline for Claude Desktop. Nothing here knows of mcpbridge.

mcpbridge call examples/haystack_retrieval.py search_handbook query="holiday"
mcpbridge install claude-desktop examples/haystack_retrieval.py
"""

from haystack import Document, Pipeline
from haystack.components.rankers import MetaFieldRanker
from haystack.components.retrievers.in_memory import InMemoryBM25Retriever
from haystack.document_stores.in_memory import InMemoryDocumentStore
from haystack.tools import PipelineTool

store = InMemoryDocumentStore()
store.write_documents(
    [
        Document(content="Staff have 25 days of holiday a year.", meta={"year": 2023}),
        Document(content="Staff have 28 days of holiday a year.", meta={"year": 2026}),
        Document(content="Claim travel expenses within a month, with receipts.", meta={"year": 2025}),
        Document(content="Laptops are replaced after four years.", meta={"year": 2024}),
    ]
)

pipeline = Pipeline()
pipeline.add_component("retriever", InMemoryBM25Retriever(store, top_k=2))
pipeline.add_component("newest_first", MetaFieldRanker(meta_field="year"))
pipeline.connect("retriever.documents", "newest_first.documents")

search_handbook = PipelineTool(
    pipeline,
    name="search_handbook",
    description="Search the staff handbook. The newest of the best matches comes first.",
    input_mapping={"query": ["retriever.query"]},
    output_mapping={"newest_first.documents": "documents"},
)
