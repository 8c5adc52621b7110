"""A program's commands, arguments, flags and variables, from its --help."""

import re

from checkout import output

FLAG = re.compile(r"(?:(-\w), )?(--[\w-]+)(\S*(?: \[?<\S+)?)")


def items(text):
    """Pairs of a heading and an item under it. Descriptions are joined to their items, in either of clap's layouts."""
    for heading, body in re.findall(r"^(\S[^\n:]*):\n((?: .*\n|\n)*)", text, re.MULTILINE):
        for item in re.split(r"^(?= {2}\S| {6}--)", body, flags=re.MULTILINE)[1:]:
            yield heading, " ".join(item.split())


def parse(text):
    """The entries of one command's help, and the names of its subcommands."""
    # A flag is a word of the usage line only if it is required: in a group of choices it follows `<` or `|`.
    usage = re.search(r"Usage: .*", text)[0].split()
    found, commands, position = [], [], 0
    for heading, item in items(text):
        if heading == "Commands":
            commands.append(item.split()[0])
            continue
        if flag := FLAG.match(item):
            short, name, value = flag.groups()
            if name == "--help":
                continue
            shape = "" if not value else " [VALUE]" if "[" in value else " VALUE"
            found.append(name + shape + " (required)" * (name in usage))
            found += [f"{name} as {short}"] if short else []
        else:
            position += 1
            name, value = f"argument {position}", item.split()[0]
            found.append(name + "..." * value.endswith("...") + " (required)" * value.startswith("<"))
        found += [f"{name} as ${variable}" for variable in re.findall(r"\[env: (\w+)", item)]
        listed = re.search(r"\[possible values: (.*?)\]", item)
        described = re.findall(r" - ([\w-]+)", item.partition("Possible values:")[2])
        found += [f"{name} = {choice}" for choice in (listed[1].split(", ") if listed else described)]
    return found, [command for command in commands if command != "help"]


def entries(binary, words=(), inherited=frozenset()):
    """A flag that a command shares with the one above it is listed only there."""
    found, commands = parse(output(binary, *words, "--help", env={"COLUMNS": "10000"}))
    command = " ".join([binary.name, *words])
    yield command
    yield from (f"{command} {entry}" for entry in found if entry not in inherited)
    for word in commands:
        yield from entries(binary, (*words, word), frozenset(found))
