"""Parquet lists, read in batches. A row's number, from 1, stands for its line."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from mhs.bulk.model import ListEntry, parse_checksum
from mhs.bulk.sources.lists.columns import column_names, json_value
from mhs.bulk.sources.lists.list_file import BLANKS, ListFile
from mhs.bulk.sources.lists.options import ListOptions
from mhs.bulk.sources.lists.tables import checksum_columns, choose_column
from mhs.errors import ConfigError
from mhs.extras import install_command
from mhs.text import one_line

_BATCH_ROWS = 1024
_SAMPLE_ROWS = 60
_BUFFER_SIZE = 1 << 18  # for each column; without it, pyarrow loads a whole row group
_IN_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class _Unreadable(NamedTuple):
    """In place of a value that Python can't hold, such as text that isn't UTF-8."""

    cause: str


def read_parquet(source: ListFile, options: ListOptions) -> Iterator[ListEntry]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise ConfigError(
            f"{source.name} is a Parquet file, which needs pyarrow: {install_command('pyarrow')}"
        ) from None

    rows_read = 0
    try:
        with source.seekable() as stream:
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=_BUFFER_SIZE, pre_buffer=False)
            for entry in _Table(file, source.name, options).entries():
                rows_read += 1
                if not rows_read % _BATCH_ROWS:
                    source.position = source.size * rows_read // file.metadata.num_rows
                yield entry
        source.position = source.size
    except (pyarrow.ArrowException, OSError) as error:
        if source.damage:
            return  # which is the cause
        cause = one_line(str(error).strip())
        if not rows_read:
            raise ConfigError(f"{source.name} can't be read as Parquet: {cause}") from None
        yield ListEntry(
            rows_read + 1, "", problem=f"{source.name} can't be read from here on: {cause}"
        )


class _Table:
    def __init__(self, file: Any, name: str, options: ListOptions) -> None:
        self._file = file
        self._keep_columns = options.keep_columns
        self._names: list[str] = file.schema_arrow.names
        self._keys = column_names(self._names)
        self._url_column = self._find_url_column(name, options)
        self._sum_columns = checksum_columns(self._names)

    def entries(self) -> Iterator[ListEntry]:
        needed = {self._url_column, *(index for index, _ in self._sum_columns)}
        indexes = list(range(len(self._names))) if self._keep_columns else sorted(needed)
        number = 0
        for columns in self._batches(indexes, _BATCH_ROWS):
            for values in zip(*columns.values(), strict=True):
                number += 1
                yield self._entry(number, dict(zip(columns, values, strict=True)))

    def _entry(self, number: int, row: dict[int, Any]) -> ListEntry:
        url = _text(row[self._url_column])
        try:
            for index, value in row.items():
                if isinstance(value, _Unreadable):
                    raise ValueError(f"can't read the column {self._keys[index]!r}: {value.cause}")
            if not url:
                raise ValueError(f"no URL in column {self._url_column + 1}")
            sums = [(text, name) for at, name in self._sum_columns if (text := _text(row[at]))]
            checksum = parse_checksum(*sums[0]) if sums else None
            if not self._keep_columns:
                return ListEntry(number, url, None, checksum)
            del row[self._url_column]
            columns = {self._keys[index]: json_value(value) for index, value in row.items()}
            return ListEntry(number, url, None, checksum, columns=columns)
        except ValueError as error:
            return ListEntry(number, url, problem=str(error))

    def _find_url_column(self, name: str, options: ListOptions) -> int:
        types = self._file.schema_arrow.types
        textual = [index for index, type in enumerate(types) if _is_text(type)]
        if not textual:
            raise ConfigError(f"{name} has no column of text")
        sample = {} if options.column else next(self._batches(textual, _SAMPLE_ROWS), {})
        holding = [
            index
            for index, values in sample.items()
            if any(options.url_start.match(_text(value)) for value in values)
        ]
        column = choose_column(name, self._names, len(types), holding, options.column)
        if column not in textual:
            raise ConfigError(
                f"{name}: the column {self._keys[column]!r} holds {types[column]}, not URLs;"
                " choose with --column"
            )
        return column

    def _batches(self, indexes: list[int], size: int) -> Iterator[dict[int, list[Any]]]:
        """The values of these columns, by index, for `size` rows at a time."""
        # pyarrow selects by name, which is no use where names repeat or are paths into a struct.
        by_name = self._keys == self._names and not any("." in name for name in self._names)
        names = [self._names[index] for index in indexes] if by_name else None
        for batch in self._file.iter_batches(size, columns=names, use_threads=False):
            yield {at: _values(batch.column(self._names[at] if by_name else at)) for at in indexes}


def _is_text(type: Any) -> bool:
    from pyarrow import types

    if types.is_dictionary(type):
        type = type.value_type
    # Some writers don't mark their text as such.
    return str(type).removeprefix("large_").removesuffix("_view") in ("string", "binary")


def _values(column: Any) -> list[Any]:
    """Times become text in Arrow, at any depth: Python's own types would refuse nanoseconds."""
    from pyarrow import compute, types

    type = column.type
    if types.is_timestamp(type) or types.is_time(type):
        return [text and text.replace(" ", "T") for text in column.cast("string").to_pylist()]
    if types.is_duration(type):
        in_a_second = _IN_A_SECOND[type.unit]
        return [count and count / in_a_second for count in column.cast("int64").to_pylist()]
    if types.is_struct(type):
        names = column_names(field.name for field in type)
        fields = zip(*map(_values, column.flatten()), strict=True)
        return [
            _first_unreadable(values) or dict(zip(names, values, strict=True)) if is_valid else None
            for is_valid, values in zip(column.is_valid().to_pylist(), fields, strict=True)
        ]
    if types.is_map(type):
        return [pairs and _as_pairs(pairs) for pairs in _values(column.cast(_list_type_of(type)))]
    if types.is_nested(type) and hasattr(type, "value_type"):  # one of Arrow's kinds of list
        items = iter(_values(column.flatten()))
        lengths = compute.list_value_length(column).to_pylist()
        lists = (None if length is None else list(islice(items, length)) for length in lengths)
        return [values and (_first_unreadable(values) or values) for values in lists]
    try:
        return list(column.to_pylist())
    except (ValueError, OverflowError):
        return [_value(scalar) for scalar in column]


def _list_type_of(map_type: Any) -> Any:
    import pyarrow

    return pyarrow.list_(pyarrow.struct([map_type.key_field, map_type.item_field]))


def _as_pairs(structs: Any) -> Any:
    if isinstance(structs, _Unreadable):
        return structs
    return [list(struct.values()) for struct in structs]


def _first_unreadable(values: Iterable[Any]) -> _Unreadable | None:
    return next((value for value in values if isinstance(value, _Unreadable)), None)


def _value(scalar: Any) -> Any:
    try:
        return scalar.as_py()
    except (ValueError, OverflowError) as error:
        return _Unreadable(one_line(str(error)))


def _text(value: Any) -> str:
    if value is None or isinstance(value, _Unreadable):
        return ""
    text = value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)
    return text.strip(BLANKS)
