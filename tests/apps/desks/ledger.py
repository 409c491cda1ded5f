"""What the tools of every desk do. Each real call leaves a line in a file."""


def note(action, order):
    with open("real", "a", encoding="utf-8") as file:
        file.write(f"{action} {order}\n")
    return f"{action} {order} is done"
