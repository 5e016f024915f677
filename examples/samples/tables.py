"""Tables of numbers, dates and ratings."""

from pathlib import Path

import numpy as np
import pandas as pd


def write_flats(file: Path) -> None:
    """Flats for sale, whose price follows their area and district. Some areas are not known."""
    draw, count = np.random.default_rng(0), 400
    rates = pd.Series({"Old Town": 6.1, "Harbour": 5.2, "Hillside": 4.4, "Airport": 2.9})
    districts, rooms = draw.choice(rates.index, count), draw.integers(1, 6, count)
    areas = (14 + 19 * rooms + draw.normal(0, 6, count)).round(1)
    table = {
        "district": districts,
        "heating": draw.choice(["gas", "electric", "heat pump"], count),
        "rooms": rooms,
        "area": np.where(draw.random(count) < 0.1, np.nan, areas),
        "listed": np.datetime64("2023-01-01") + draw.integers(730, size=count),
        "price": (areas * rates[districts].to_numpy() * draw.normal(1, 0.05, count)).astype(int) * 1000,
    }
    pd.DataFrame(table).to_csv(file, index=False)


def write_sales(file: Path) -> None:
    """A year of daily sales in three shops, which rise at the weekend and when the price is cut."""
    draw, days = np.random.default_rng(0), pd.date_range("2024-01-01", "2024-12-31")
    week = np.array([0.8, 0.75, 0.85, 0.95, 1.25, 1.5, 1.1])[days.day_of_week]
    shops = []
    for shop, level in {"Lima": 40, "Oslo": 90, "Rome": 150}.items():
        prices = np.where(days.isocalendar().week % 6 == 0, 2.0, 2.5)
        sold = level * week * (2.5 / prices) * draw.normal(1, 0.04, len(days))
        shops.append(pd.DataFrame({"shop": shop, "day": days, "sold": sold.astype(int), "price": prices}))
    pd.concat(shops).to_csv(file, index=False)


def write_ratings(file: Path) -> None:
    """One to five stars, which follow each user's taste, for made-up films."""
    draw = np.random.default_rng(0)
    films = [
        f"The {word} {thing}" for word in ("Last", "Quiet", "Red") for thing in ("Ferry", "Orchard", "Winter")
    ]
    tastes = draw.normal(size=(80, 2)) @ draw.normal(size=(2, len(films)))
    users, seen = np.nonzero(draw.random(tastes.shape) < 0.7)
    table = {
        "user": users + 101,
        "film": np.array(films)[seen],
        "stars": (3.3 + tastes[users, seen]).round().clip(1, 5).astype(int),
        "date": np.datetime64("2024-01-01") + draw.integers(366, size=len(users)),
    }
    pd.DataFrame(table).to_csv(file, index=False)


SETS = {"flats.csv": write_flats, "sales.csv": write_sales, "ratings.csv": write_ratings}
