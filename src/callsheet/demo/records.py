"""What the demo's nodes hand to one another. The bounds keep even a very small model's answers finite."""

from typing import Literal

from pydantic import BaseModel, Field

Kind = Literal["question", "problem", "refund", "complaint"]
Department = Literal["accounts", "cards", "cash", "payments", "security", "transfers"]


class Triage(BaseModel):
    kind: Kind
    departments: list[Department] = Field(min_length=1, max_length=3)


class Article(BaseModel):
    department: Department
    title: str
    body: str


class PastTicket(BaseModel):
    department: Department
    text: str
    resolution: str


class Finding(BaseModel):
    advice: str = Field(min_length=1, max_length=300)


class Draft(BaseModel):
    body: str = Field(min_length=1, max_length=1500)


class Receipt(BaseModel):
    message_id: str
    to: str
    body: str
