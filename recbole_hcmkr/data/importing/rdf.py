"""The reader of RDF graphs. Oxigraph parses the text, and never dereferences an IRI."""

import hashlib
import re
from array import array
from os import PathLike
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from recbole_hcmkr.data import cells
from recbole_hcmkr.data.tables import Source, Table
from recbole_hcmkr.data.text import get_format_suffix, read_utf8
from recbole_hcmkr.errors import DataError, truncate_text

_SUFFIXES = (".nt", ".ttl", ".nq", ".trig")
_UNSUPPORTED_SUFFIXES = (".rdf", ".owl", ".jsonld", ".n3")
_LABEL_PREDICATE = re.compile(r"(?:.*[/#.])?(?:label|prefLabel|name|title)")


class RdfGraph(NamedTuple):
    """The statements of an RDF file."""

    table: Table
    """The statements except labels, with the roles head, relation and tail. IRIs have no angle brackets."""
    is_literal: np.ndarray
    """Whether each tail is a literal."""
    labels: dict[str, str]
    """The label of each subject that has one, preferably in English or without a language."""


def is_rdf(source: Source) -> bool:
    """Return whether `source` is a file with the suffix of an RDF format."""
    suffixes = (*_SUFFIXES, *_UNSUPPORTED_SUFFIXES)
    return isinstance(source, str | PathLike) and get_format_suffix(Path(source)) in suffixes


def read_rdf(path: Path, encoding: str) -> RdfGraph:
    """Return the graph in an N-Triples, Turtle, N-Quads or TriG file. Raise DataError if it is invalid."""
    from pyoxigraph import BlankNode, Literal, NamedNode, RdfFormat, parse

    if (suffix := get_format_suffix(path)) not in _SUFFIXES:
        raise DataError(f"{path}: this RDF format is not supported. Convert it to N-Triples or Turtle.")
    text = bytes(read_utf8(path, encoding))
    # The parser numbers anonymous nodes at random, and a node's name holds only within its file.
    blank_prefix = f"_:{hashlib.sha256(text).hexdigest()[:8]}-"
    term_indices: dict[object, int] = {}
    statements = array("i")
    try:
        # Lenient parsing accepts relative IRIs, and the unescaped ones of public dumps.
        for quad in parse(text, RdfFormat.from_extension(suffix[1:]), lenient=True):
            for term in (quad.subject, quad.predicate, quad.object):
                statements.append(term_indices.setdefault(term, len(term_indices)))
    except SyntaxError as error:
        raise DataError(f"{path} is not valid RDF. {truncate_text(error.msg, 300)}") from None
    terms = list(term_indices)
    texts = [
        term.value
        if isinstance(term, NamedNode | Literal)
        else (f"{blank_prefix}{index}" if isinstance(term, BlankNode) else str(term))
        for index, term in enumerate(terms)
    ]
    names = cells.remove_line_breaks(pa.array(texts, pa.string()))
    heads, relations, tails = np.array(statements, int).reshape(-1, 3).T
    is_literal = np.array([isinstance(term, Literal) for term in terms], bool)[tails]
    label_predicates = [index for index in np.unique(relations) if _LABEL_PREDICATE.fullmatch(texts[index])]
    is_label = is_literal & np.isin(relations, label_predicates)

    def is_foreign(row: int) -> bool:
        return (getattr(terms[tails[row]], "language", None) or "en").partition("-")[0] != "en"

    rows = np.array(
        sorted(np.flatnonzero(is_label).tolist(), key=is_foreign)[::-1], int
    )  # the last of a key is retained
    labels = dict(zip(names.take(heads[rows]).to_pylist(), names.take(tails[rows]).to_pylist(), strict=True))
    if is_label.all():
        raise DataError(f"{path} has no triples besides labels." if labels else f"{path} is empty.")
    columns = [pa.chunked_array([names.take(indices[~is_label])]) for indices in (heads, relations, tails)]
    roles = ["head", "relation", "tail"]
    table = Table(str(path), roles, len(columns[0]), lambda index, count: columns[index][:count])
    table.roles, table.columns = (
        {role: roles.index(role) for role in roles},
        dict(zip(roles, columns, strict=True)),
    )
    table.notes.append(f"{path}: {len(table):,} RDF triples, and {len(labels):,} labels that become titles.")
    return RdfGraph(table, is_literal[~is_label], labels)


def format_local_name(iri: str) -> str:
    """Return the last segment of `iri` as a title: `…/resource/Film_noir` gives Film noir."""
    return "" if iri.startswith("_:") else unquote(re.split("[/#]", iri.rstrip("/"))[-1]).replace("_", " ")
