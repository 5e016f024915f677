"""Texts with their labels, sentences with their tags, and conversations."""

import json
from itertools import product
from pathlib import Path

import pandas as pd

_THINGS = ["kettle", "desk lamp", "rain jacket", "keyboard", "tent"]
_TICKETS = {
    "billing": ["I was charged twice for the {}", "Please send an invoice for my {}"],
    "delivery": ["My {} has still not arrived", "Can the {} go to my office instead?"],
    "returns": ["The {} is broken, and I want to send it back", "How do I swap this {} for another?"],
}
_DISHES = ["soup", "fried rice", "apple pie", "coffee", "bread"]
_OPINIONS = {"Positive": ["delicious", "perfectly fresh"], "Negative": ["cold", "far too salty"]}
_CAPITALS = {"Peru": "Lima", "Kenya": "Nairobi", "Norway": "Oslo", "Nepal": "Kathmandu", "Ghana": "Accra"}


def write_tickets(file: Path) -> None:
    rows = [
        (form.format(thing), topic)
        for topic, forms in _TICKETS.items()
        for form, thing in product(forms, _THINGS)
    ]
    pd.DataFrame(rows, columns=["text", "topic"]).to_csv(file, index=False)


def write_reviews(file: Path) -> None:
    def tags(phrase: str, entity: str) -> str:
        return f"B-{entity}" + f" I-{entity}" * phrase.count(" ")

    rows = [
        (f"The {dish} was {opinion}", f"O {tags(dish, 'Dish')} O {tags(opinion, mood)}")
        for dish, mood in product(_DISHES, _OPINIONS)
        for opinion in _OPINIONS[mood]
    ]
    pd.DataFrame(rows, columns=["content", "label"]).to_csv(file, index=False)


def write_chats(file: Path) -> None:
    pairs = [(f"Capital of {country}?", f"{city}.") for country, city in _CAPITALS.items()]
    pairs += [(f"What is {n} times 7?", f"It is {7 * n}.") for n in range(2, 7)]
    with file.open("w", encoding="utf-8") as lines:
        for question, answer in pairs:
            turns = {"system": "Be brief.", "user": question, "assistant": answer}
            print(
                json.dumps({"messages": [{"role": role, "content": text} for role, text in turns.items()]}),
                file=lines,
            )


SETS = {"tickets.csv": write_tickets, "reviews.csv": write_reviews, "chats.jsonl": write_chats}
