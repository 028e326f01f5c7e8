"""Single cells in AnnData: `obs` has the role columns, and `X`, a layer or `obsm` the features."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from milcore.io.formats.reader import Reader, Request, Source, import_optional
from milcore.io.options import ParseOptions, RoleOptions
from milcore.io.parsing.table import Header, Table
from milcore.io.parsing.text_column import TextColumn
from milcore.io.provenance import Provenance, hash_loadings
from milcore.io.roles.assignment import assign_roles
from milcore.io.roles.feature_matrix import check_finite, select_float_dtype
from milcore.io.roles.features import attach_role_columns
from milcore.io.roles.instance_table import InstanceTable
from milcore.io.text import format_quoted_list, quote_value
from milcore.linalg import Matrix, to_dense
from milcore.utils import InputError, Option, translate_read_errors

ZARR_SUFFIX = ".zarr"


@dataclass(frozen=True)
class AnnDataElements:
    """The elements of an AnnData object or file, by their keys on disk, such as "obsm/X_pca".

    Attributes:
        keys: The keys of the matrices and arrays that are present.
        load: Returns one element. For a file, it reads only that element.
    """

    keys: tuple[str, ...]
    load: Callable[[str], Any]


class AnnDataReader(Reader):
    name = "anndata"
    aliases = ("h5ad",)
    suffixes = (".h5ad", ZARR_SUFFIX)
    in_folders = True

    def read(self, source: Source, request: Request) -> InstanceTable:
        with _open_elements(source.path) as elements:
            return _convert_elements(elements, source, request)

    def read_bag(self, source: Source, request: Request) -> InstanceTable:
        table = self.read(source, request)
        return replace(table, X=to_dense(table.X))  # The bags of a directory are stored dense.


def check_layer_option(parse_options: ParseOptions, path: Path, readers: Iterable[Reader]) -> None:
    """Raise `InputError` if `layer` is set, but none of the `readers` for `path` reads AnnData."""
    has_anndata = any(isinstance(reader, AnnDataReader) for reader in readers)
    if parse_options.layer is not None and not has_anndata:
        raise InputError(Option("layer"), f" applies to AnnData, and {path} is not .h5ad")


def convert_anndata(adata: Any, source: Source, request: Request) -> InstanceTable:
    """Return the cells of the AnnData object `adata` as instances."""
    values = {"obs": adata.obs, "var": adata.var, "X": adata.X}
    for group in ("layers", "obsm", "varm"):
        values |= {
            f"{group}/{name}": value for name, value in getattr(adata, group).items() if name
        }
    if adata.raw is not None:
        values |= {"raw/X": adata.raw.X, "raw/var": adata.raw.var}

    def load_element(key: str) -> Any:
        is_backed_matrix = hasattr(values[key], "to_memory")
        return values[key].to_memory() if is_backed_matrix else values[key]

    keys = tuple(key for key, value in values.items() if value is not None)
    return _convert_elements(AnnDataElements(keys, load_element), source, request)


@contextmanager
def _open_elements(path: Path) -> Iterator[AnnDataElements]:
    anndata = import_optional(path, "anndata", "anndata")
    with translate_read_errors(path, Exception):
        if path.is_dir():
            store = import_optional(path, "zarr", "anndata").open_group(path, mode="r")
        else:
            store = import_optional(path, "h5py", "anndata").File(path, "r")
        keys = [key for key in ("X", "raw/X") if key in store]
        for group in ("layers", "obsm", "varm"):
            keys += [f"{group}/{name}" for name in store.get(group, ())]

    def load_element(key: str) -> Any:
        with translate_read_errors(path, Exception):
            return anndata.io.read_elem(store[key])

    try:
        yield AnnDataElements(tuple(keys), load_element)
    finally:
        if not path.is_dir():
            store.close()


def _convert_elements(elements: AnnDataElements, source: Source, request: Request) -> InstanceTable:
    path = source.path
    layer = request.parse.layer
    if "categorical" in request.roles.columns:
        raise InputError(Option("categorical"), " creates features, but obs provides no features")
    key = _resolve_matrix_key(path, elements.keys, layer or "X")
    obs_frame = elements.load("obs")
    obs = Table.from_dataframe(path, obs_frame, request.parse.decimal)
    X, names = _load_feature_matrix(path, elements, key, len(obs.rows))
    role_options = request.roles
    if names is not None:
        selected_names, role_options = _select_gene_names(names, obs.header, role_options)
        X = _select_genes(path, X, names, selected_names)
        names = selected_names
    role_options.check_feature_count(path, X.shape[1])

    check_finite(X, obs.rows)
    # With an empty list of features, the columns of obs that have no role are ignored.
    roles = assign_roles(obs.header, replace(role_options, features=()), source.log)
    table = attach_role_columns(X, names, obs, roles, role_options)
    if "instance" not in table.columns:
        cell_ids = TextColumn.from_cells("obs_names", obs.rows, obs_frame.index)
        table = table.with_columns(instance=[cell_ids])
    table = table.with_prediction_options(features=X.shape[1] if names is None else list(names))
    if role_options is not request.roles:  # Some genes were ignored.
        table = table.with_prediction_options(ignore=list(request.roles.get_columns("ignore")))
    table = replace(table, provenance=_get_provenance(elements, key))
    # A model stores the full key, since another file may use the short name for another matrix.
    return table if layer is None else table.with_prediction_options(layer=key)


def _get_provenance(elements: AnnDataElements, key: str) -> Provenance:
    """Identify the loadings of the embedding `key`, if the file has them.

    Scanpy stores those of X_pca as PCs, and those of a PCA with `key_added` under that same key.
    """
    group, _, name = key.partition("/")
    if group != "obsm":
        return Provenance()
    loadings_key = f"varm/{name}"
    if loadings_key not in elements.keys and name.startswith("X_pca"):
        loadings_key = "varm/PCs"
    if loadings_key not in elements.keys:
        return Provenance()
    loadings = elements.load(loadings_key)
    loadings = loadings.toarray() if sparse.issparse(loadings) else loadings
    return Provenance(pca_loadings=hash_loadings(loadings, elements.load("var").index))


def _resolve_matrix_key(path: Path, keys: tuple[str, ...], layer: str) -> str:
    """Return the key of the one matrix that the option `layer` names, briefly or by its key."""
    short_names = {
        key: "raw" if key == "raw/X" else key.split("/", 1)[-1]
        for key in keys
        if key in ("X", "raw/X") or key.startswith(("layers/", "obsm/"))
    }
    if layer in short_names:
        return layer
    matches = [key for key, short_name in short_names.items() if short_name == layer]
    if len(matches) == 1:
        return matches[0]
    problem = "several matrices named" if matches else "no"
    raise InputError(
        f"{path} has {problem} {quote_value(layer)}; with ",
        Option("layer", placeholder="NAME"),
        f" choose one of {format_quoted_list(matches or short_names.values())}",
    )


def _load_feature_matrix(
    path: Path, elements: AnnDataElements, key: str, cell_count: int
) -> tuple[Matrix, tuple[str, ...] | None]:
    """Return the dense or CSR matrix `key`, and its column names if it has any."""
    X = elements.load(key)
    if key.startswith("obsm/"):
        column_names = getattr(X, "columns", None)
    else:
        column_names = elements.load("raw/var" if key == "raw/X" else "var").index
    names = None if column_names is None else tuple(map(str, column_names))

    if sparse.issparse(X):
        try:
            X.check_format(full_check=True)  # SciPy's compiled loops do not check the indices.
        except ValueError as error:
            raise InputError(f"{path} is damaged: in the matrix {key!r}, {error}") from None
        X = sparse.csr_array(X)
    else:
        X = np.asarray(X)
    if X.ndim != 2 or X.dtype.kind not in "biuf" or not X.shape[1] or X.shape[0] != cell_count:
        raise InputError(f"{path}: {key!r} must be a numeric matrix of shape (n_cells, n_features)")
    if names:
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise InputError(
                f"{path} has {count} genes named {quote_value(name)}; genes are matched by name, "
                "so call var_names_make_unique() on it"
            )
    return X.astype(select_float_dtype(X.dtype), copy=False), names


def _select_gene_names(
    names: tuple[str, ...], obs_header: Header, role_options: RoleOptions
) -> tuple[tuple[str, ...], RoleOptions]:
    """Return the genes that are features, and the options that remain for the columns of obs."""
    if role_options.feature_names is not None:
        return role_options.feature_names, role_options
    ignored_genes = set()
    obs_patterns = []
    for pattern in role_options.get_columns("ignore"):
        matches = {name for name in names if name == pattern or fnmatchcase(name, pattern)}
        ignored_genes |= matches
        if not matches or obs_header.find_indices(pattern, allow_number=False):
            obs_patterns.append(pattern)
    if len(ignored_genes) == len(names):
        raise InputError(Option("ignore"), f" excludes all genes of {obs_header.path}")
    if ignored_genes:
        columns = {**role_options.columns, "ignore": obs_patterns}
        role_options = replace(role_options, columns=columns)
    return tuple(name for name in names if name not in ignored_genes), role_options


def _select_genes(
    path: Path, X: Matrix, names: tuple[str, ...], selected_names: tuple[str, ...]
) -> Matrix:
    """Return the columns of `X` in the order of `selected_names`."""
    index_by_name = {name: index for index, name in enumerate(names)}
    absent_names = [name for name in selected_names if name not in index_by_name]
    if absent_names:
        raise InputError(
            f"{path} lacks {len(absent_names):,} of the model's {len(selected_names):,} genes: "
            f"{format_quoted_list(absent_names)}; train on the genes that both have, with the same "
            "type of identifier"
        )
    if names == selected_names:
        return X
    return X[:, [index_by_name[name] for name in selected_names]]
