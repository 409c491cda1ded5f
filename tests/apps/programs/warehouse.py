"""The tools that every app here offers to its model."""


def find_order(order: str) -> str:
    """Finds an order by its number."""
    return f"order {order} is a lämp"


def find_parcel(order: str) -> str:
    """Says where an order is."""
    return f"order {order} was lost"


def refund(order: str, express: bool = False) -> str:
    """Sends the money back."""
    return f"order {order} is refunded"


TOOLS = {function.__name__: function for function in (find_order, find_parcel, refund)}
PARAMETERS = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
