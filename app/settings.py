"""Every setting. Each is also the environment variable `AFTERCAST_` plus its name in capitals."""

from typing import Literal

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

DEFAULT_PORT = 8000


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="AFTERCAST_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: int = Field(DEFAULT_PORT, ge=1, le=65535)
    workers: int = Field(1, ge=1)
    root_path: str = ""
    database: str = Field("sqlite:///aftercast.db", repr=False)
    api_key: SecretStr | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    dask_scheduler: str | None = None

    max_body_bytes: int = Field(256 * 2**20, ge=1)
    max_dataset_bytes: int = Field(50 * 2**30, ge=1)
    max_request_rows: int = Field(1_000_000, ge=1)
    max_columns: int = Field(5_000, ge=1)
    max_design_columns: int = Field(2_000, ge=1)
    max_formula_length: int = Field(50_000, ge=1)
    max_nesting: int = Field(32, ge=4, le=100)
    max_groups: int = Field(100_000, ge=1)
    max_queue: int = Field(4_096, ge=1)

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: object) -> object:
        """Kubernetes sets AFTERCAST_PORT=tcp://IP:PORT for a Service named aftercast. That port is the Service's."""
        return DEFAULT_PORT if str(port).startswith(("tcp://", "udp://", "sctp://")) else port

    def limit(self, name: str) -> str:
        """A limit as an error names it: its value and the variable that changes it."""
        return f"the limit of {getattr(self, name):,} (AFTERCAST_{name.upper()})"
