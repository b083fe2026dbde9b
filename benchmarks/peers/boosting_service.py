"""LightGBM behind FastAPI, tuned for speed as `service.py` is: no pandas, one thread, and nothing stored."""

import gc
import json
from pathlib import Path

import numpy as np
import orjson
from fastapi import FastAPI, Response
from lightgbm import Booster
from pydantic import BaseModel

model = Booster(model_file="lightgbm.txt")
codes = {
    name: levels and {level: code for code, level in enumerate(levels)}
    for name, levels in json.loads(Path("inputs.json").read_text()).items()
}
app = FastAPI()


class Rows(BaseModel):
    rows: list[dict[str, float | str | None]]


@app.post("/predict")
async def predict(body: Rows) -> Response:
    x = [[own.get(row[name]) if own else row[name] for name, own in codes.items()] for row in body.rows]
    predictions = np.asarray(model.predict(np.array(x, float), num_threads=1)).tolist()
    return Response(orjson.dumps({"predictions": predictions}), media_type="application/json")


@app.get("/ready")
async def ready() -> Response:
    return Response()


gc.freeze()
