"""What goes wrong with a night's export. Each takes the whole log and the start of its last day."""

import numpy as np
import pandas as pd


def _largest(log: pd.DataFrame, count: int = 1) -> list[str]:
    return log["city"].value_counts().index[:count].tolist()


def future_row(log: pd.DataFrame, day: pd.Timestamp) -> pd.DataFrame:
    return pd.concat([log, log.tail(1).assign(timestamp=pd.Timestamp("2099-01-01", tz="UTC"))])


def bot(log: pd.DataFrame, day: pd.Timestamp, events: int = 200_000) -> pd.DataFrame:
    """It goes round ten little-visited places of the smallest city."""
    rows = log[log["city"] == log["city"].value_counts().index[-1]]
    places = rows.drop_duplicates("poi_id").set_index("poi_id").loc[rows["poi_id"].value_counts().index[-10:]]
    visits = places.reset_index().iloc[np.arange(events) % len(places)]
    times = pd.date_range(day - pd.Timedelta(days=30), log["timestamp"].max(), periods=events).floor("s")
    return pd.concat([log, visits.assign(user_id="bot", timestamp=times)])


def a_tenth_of_the_large_cities(log: pd.DataFrame, day: pd.Timestamp) -> pd.DataFrame:
    return log[~log["city"].isin(_largest(log, 3)) | (np.arange(len(log)) % 10 == 0)]


def cut_off(log: pd.DataFrame, day: pd.Timestamp) -> pd.DataFrame:
    return log.sort_values("timestamp").head(len(log) * 4 // 5)


def empty(log: pd.DataFrame, day: pd.Timestamp) -> pd.DataFrame:
    return log.head(0)


def moved_places(log: pd.DataFrame, day: pd.Timestamp) -> pd.DataFrame:
    return log.assign(lat=log["lat"] + 0.1 * log["city"].isin(_largest(log)))


def dates_only(log: pd.DataFrame, day: pd.Timestamp) -> pd.DataFrame:
    return log.assign(timestamp=log["timestamp"].mask(log["city"].isin(_largest(log)), log["timestamp"].dt.floor("D")))


def shuffled_places(log: pd.DataFrame, day: pd.Timestamp) -> pd.DataFrame:
    """A bad join gives the day's visits to the wrong people. Only the champion's score can show it."""
    of_the_place = log.columns.intersection(["poi_id", "lat", "lon", "category"])
    cities = [rows for _, rows in log[log["timestamp"] >= day].groupby("city")]
    mixed = [rows.assign(**rows[of_the_place].sample(frac=1, random_state=0).set_axis(rows.index)) for rows in cities]
    return pd.concat([log[log["timestamp"] < day], *mixed])
