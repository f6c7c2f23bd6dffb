"""Fits a line to a series of numbers, and forecasts the next."""

from statistics import linear_regression
from typing import Annotated

from fastapi import FastAPI, Query

app = FastAPI()


@app.get("/health")
def health() -> str:
    return "ok"


@app.get("/forecast")
def forecast(y: Annotated[list[float], Query(min_length=2)]) -> dict[str, float]:
    slope, intercept = linear_regression(range(len(y)), y)
    return {"slope": slope, "next": intercept + slope * len(y)}
