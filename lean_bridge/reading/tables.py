"""Rows from Parquet files and Hugging Face data sets."""

from collections.abc import Iterator
from pathlib import Path

from lean_bridge.errors import BadInput
from lean_bridge.reading.columns import COLUMNS, Row, matching
from lean_bridge.reading.places import is_place
from lean_bridge.reading.text_files import readable

BATCH_ROWS = 1024


def parquet_rows(path: Path) -> Iterator[tuple[int, Row]]:
    """Each row, with its number."""
    import pyarrow
    from pyarrow import parquet

    try:
        # With a buffer size a row group, which can hold a million rows, is not read all at once.
        with readable(path), parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            columns = _wanted(file.schema_arrow.names)
            batches = file.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
    except (pyarrow.ArrowException, UnicodeDecodeError) as error:
        raise BadInput(f"{path}: not a readable Parquet file: {error}") from None


def hub_splits(name: str) -> Iterator[tuple[str, Iterator[tuple[int, Row]]]]:
    """The numbered rows of each split of the data set `OWNER/NAME` or `OWNER/NAME:CONFIG`."""
    not_local = f"{name}: no such file or folder"
    try:
        import datasets
    except ImportError:
        raise BadInput(
            f"{not_local}. To read it as a Hugging Face data set, run: pip install datasets"
        ) from None
    repository, _, config = name.partition(":")
    try:
        splits = datasets.load_dataset(repository, config or None)
    except Exception as error:  # The loader's network, access and format errors share no base class.
        raise BadInput(f"{not_local}, and it did not load as a Hugging Face data set: {error}") from error
    for split, table in splits.items():
        batches = table.select_columns(_wanted(table.column_names)).with_format("arrow").iter(BATCH_ROWS)
        yield str(split), enumerate((row for batch in batches for row in batch.to_pylist()), 1)


def _wanted(columns: list[str]) -> list[str]:
    """The columns to load. With no statement among them all are, so that the refusal can list them."""
    if is_place(dict.fromkeys(columns, "")) or not matching(tuple(columns), COLUMNS["statement"]):
        return columns
    return [column for names in COLUMNS.values() for column in matching(tuple(columns), names)]
