"""What ``MixedRBM`` is compared with: imputers, a Gaussian copula, and classifiers."""

import numpy as np
import pandas as pd
from scipy.stats import norm, rankdata
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def dates_as_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """Count each date in days from 1970."""
    dates = table.select_dtypes(["datetime", "datetimetz"])
    since = {name: dates[name].dt.tz_localize(None) - pd.Timestamp(0) for name in dates}
    return table.assign(**{name: each / pd.Timedelta(days=1) for name, each in since.items()})


def categorical_columns(table: pd.DataFrame) -> list[str]:
    """Text, and numbers with at most 10 values."""
    is_number = pd.api.types.is_numeric_dtype
    return [name for name in table if not is_number(table[name]) or table[name].nunique() <= 10]


def one_hot_and_scale(table: pd.DataFrame, categorical: list[str]) -> object:
    """Return the usual preparation of a table for a linear model."""
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer((levels, categorical), remainder=numbers).fit(table)


def knn_impute(table: pd.DataFrame, categorical: list[str]) -> pd.DataFrame:
    """Five neighbours, on standardised numbers and one-hot categories."""
    numbers = table.drop(columns=categorical)
    parts = {name: pd.get_dummies(table[name], dtype=float) for name in categorical}
    blocks = [part.mask(table[name].isna()) for name, part in parts.items()]
    matrix = np.hstack([(numbers - numbers.mean()) / numbers.std(), *blocks])
    edges = np.cumsum([numbers.shape[1], *(block.shape[1] for block in blocks)])
    standardized, *shares = np.hsplit(KNNImputer().fit_transform(matrix), edges[:-1])
    filled = pd.DataFrame(standardized, table.index, numbers.columns)
    filled = filled * numbers.std() + numbers.mean()
    for (name, part), share in zip(parts.items(), shares, strict=True):
        filled[name] = part.columns[share.argmax(axis=1)]
    return filled


def miss_forest(table: pd.DataFrame, categorical: list[str]) -> pd.DataFrame:
    """Stekhoven & Buehlmann (2012): 100 trees for each column in turn, for three rounds."""
    first = {
        name: table[name].mode()[0] if name in categorical else table[name].mean() for name in table
    }
    filled = table.fillna(first)
    for name in 3 * list(table.isna().sum().sort_values().index):
        if (missing := table[name].isna()).any():
            others = pd.get_dummies(filled.drop(columns=name), dtype=float)
            if name in categorical:
                forest = RandomForestClassifier(random_state=0)
            else:
                forest = RandomForestRegressor(max_features=1 / 3, random_state=0)
            forest.fit(others[~missing], filled.loc[~missing, name])
            filled.loc[missing, name] = forest.predict(others[missing])
    return filled


def gaussian_copula(table: pd.DataFrame, n_rows: int) -> pd.DataFrame:
    """Draw rows that have each column's own values, joined by the correlations of normal ranks."""
    rng = np.random.default_rng(0)
    codes = (pd.factorize(table[name], sort=True)[0] for name in table)
    ranks = np.column_stack([rankdata(code + rng.random(len(table))) for code in codes])  # No ties.
    correlation = np.corrcoef(norm.ppf((ranks - 0.5) / len(table)).T)
    uniform = norm.cdf(rng.multivariate_normal(np.zeros(table.shape[1]), correlation, n_rows))
    places = np.minimum(uniform * len(table), len(table) - 1).astype(int)
    columns = zip(table, places.T, strict=True)
    return pd.DataFrame({name: table[name].sort_values().to_numpy()[at] for name, at in columns})


def for_boosting(table: pd.DataFrame) -> pd.DataFrame:
    text = table.select_dtypes(exclude="number").columns
    return table.astype(dict.fromkeys(text, "category"))


def boosting(**params: object) -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(random_state=0, **params)


def detection_auc(real: pd.DataFrame, drawn: pd.DataFrame) -> float:
    """Return how well a boosted classifier tells drawn rows from real ones: 0.5 if not at all."""
    both = for_boosting(pd.concat([real, drawn], ignore_index=True))
    folds, is_real = StratifiedKFold(3, shuffle=True, random_state=0), both.index < len(real)
    return cross_val_score(boosting(), both, is_real, cv=folds, scoring="roc_auc").mean()
