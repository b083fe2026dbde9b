"""What a user's type checker sees. `make lint` checks this file, where an `ignore` that is not needed is an error."""

from typing import assert_type

import pyarrow as pa

from aftercast import AsyncClient, Client, PredictionList, Version
from aftercast.results import PredictionEntry


async def use(client: Client, awaited: AsyncClient, table: pa.Table) -> None:
    assert_type(client.performance("houses", every="day").metrics.mspe, float | None)
    assert_type((await awaited.performance("houses")).metrics.n, int)
    assert_type(client.predict("houses", {"sqft": 1}), PredictionEntry)
    assert_type(await awaited.predict("houses", [{"sqft": 1}]), PredictionList)
    assert_type(client.predict("houses", table), pa.Table)
    assert_type(next(client.models()), Version)
    async for version in awaited.models():
        assert_type(version, Version)
    client.performance("houses", every="dya")  # type: ignore[arg-type]
    client.performance("houses", evry="day")  # type: ignore[call-arg]
    _ = client.drift("houses").stats  # type: ignore[attr-defined]
