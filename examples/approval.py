"""Middleware around a risky tool: each call is audited on stderr, and a callback allows, edits or refuses it."""

from mcpbridge import Approval, Audit, Timeout, ToolCall, ToolInvoker, tool


@tool
def refund(order: str, amount: int) -> str:
    """Pay a customer back."""
    return f"Refunded {amount} for {order}."


def review(call: ToolCall):
    amount = call.arguments.get("amount")  # a middleware runs before the arguments are checked
    if not isinstance(amount, int) or amount > 500:
        return "a refund is a whole amount of at most 500."
    return {**call.arguments, "amount": 100} if amount > 100 else True


def main():
    invoker = ToolInvoker([refund], middlewares=[Audit(), Approval(review, tools=["refund"]), Timeout(10)])
    calls = [ToolCall(str(amount), "refund", {"order": "A-17", "amount": amount}) for amount in (20, 250, 9000)]
    for result in invoker.invoke(calls):
        print(result.text)


if __name__ == "__main__":
    main()
