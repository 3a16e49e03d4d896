"""Random inventories in every format, with the overlaps that exercise precedence and order."""

import json
import shlex

import yaml

GROUPS = [f"{word}{n}" for word in ("rack", "gpu-pool", "Zone_") for n in range(6)]
ENTRIES = [
    *(f"n{number:02}" for number in range(12)),
    *("n[03:08]", "n[00:11:3]", "r[1:2]u[a:c].dc", "v[y:B]", "u[:2]", "10.0.0.[8:11]"),
    *("n05:2222", "p[1:3]:2200", "p2", "[fd00::1]:22", "fd00::2"),
]
VALUES = [0, 8, -3, 1.5, True, False, None, "text", "a b", "{{ v1 }}", "it's", [1, "x"], {"k": [2]}]
# What INI reads as a Python literal, what it leaves as text, and what lies between.
INI_VALUES = [
    *map(repr, VALUES),
    *("550.90", "550.90.07", "0x20", "010", "1_000", "1e3", "+4", "- 2", "1,2", "(1,)", "..."),
    *(
        "yes",
        "true",
        "None",
        "",
        "a=b",
        "a#b",
        "5 # five",
        "[a, b]",
        "0000:18:00.0",
        "é",
        "'é', 1.10",
    ),
    *("{{ v2 }}/x", "$(id)", "C:\\new", "'\\d'", "{1: 2}"),
]


def write_inventory(folder, kind, random):
    """Returns what to give to -i."""
    folder.mkdir()
    groups = random.sample(GROUPS, len(GROUPS))  # a child comes later here, so there is no loop
    if kind == "directory":
        (folder / "sub").mkdir()
        for name, write in zip(
            ("1.yml", "2.ini", "3", "sub/4.json"), WRITERS.values(), strict=True
        ):
            write(folder / name, groups, random)
        for name in ("README.md", "old.bak", ".hidden", "1.yml~"):
            (folder / name).write_text("[not] an inventory")
        source = folder
    else:
        source = folder / random.choice(["hosts", f"hosts.{kind}"])
        WRITERS[kind](source, groups, random)
    _write_vars(folder / "group_vars", ["all", "ungrouped", *random.sample(GROUPS, 8)], random)
    _write_vars(folder / "host_vars", ["n03", "n05", "p2", "r1ua.dc", "10.0.0.9"], random)
    return source


def _some(items, most, random):
    return random.sample(items, random.randint(0, min(most, len(items))))


def _variables(random, values=VALUES, *, of_group=False):
    variables = {
        name: random.choice(values) for name in _some([f"v{n}" for n in range(9)], 3, random)
    }
    if of_group and random.random() < 0.3:
        variables["ansible_group_priority"] = random.randint(0, 3)
    return variables


def _children(group, groups, random):
    later = groups if group == "all" else groups[groups.index(group) + 1 :]
    return _some(later, 2, random)


def _tree(groups, random):
    def body(group, depth):
        children = _children(group, groups, random) if depth < 3 else []
        parts = {
            "hosts": {entry: _variables(random) or None for entry in _some(ENTRIES, 2, random)},
            "vars": _variables(random, of_group=True),
            "children": {child: body(child, depth + 1) for child in children},
        }
        return {key: parts[key] or None for key in _some(list(parts), 3, random)} or None

    tops = random.sample(["all", *groups], len(groups) + 1)
    return {"ungrouped": {"hosts": {"n01": None, "alone": None}}} | {g: body(g, 0) for g in tops}


def _write_yaml(file, groups, random):
    file.write_text(yaml.safe_dump(_tree(groups, random), sort_keys=False))


def _write_json(file, groups, random):
    file.write_text(json.dumps(_tree(groups, random), indent=random.choice([None, 2, "\t"])))


def _write_ini(file, groups, random):
    def host_lines():
        for entry in _some(ENTRIES, 3, random):
            words = (f"{k}={shlex.quote(v)}" for k, v in _variables(random, INI_VALUES).items())
            yield " ".join([entry, *words, random.choice(["", "# note"])])

    sections = []
    for group in ["all", *groups]:
        variables = _variables(random, INI_VALUES, of_group=True)
        equals = random.choice(["=", " = "])
        sections += [
            [f"[{group}] # note", *host_lines(), "; note"],
            [f"[{group}:children]", *_children(group, groups, random)],
            [f"[{group}:vars]", *(f"{name}{equals}{value}" for name, value in variables.items())],
        ]
    # Ansible loses a child that is named, and then given variables, before it is declared.
    sections.sort(key=lambda lines: (":vars" in lines[0], random.random()))
    file.write_text("\n".join(["first", *host_lines(), *(x for lines in sections for x in lines)]))


def _write_program(file, groups, random):
    listing = {
        group: {
            "hosts": ["n00", *_some(ENTRIES[:12], 3, random)],
            "vars": _variables(random, of_group=True),
            "children": _children(group, groups, random),
        }
        for group in random.sample(groups, 10)
    }
    listing["bare"] = ["n01", "n02"]
    if random.random() < 0.5:
        listing["_meta"] = {"hostvars": {host: _variables(random) for host in ENTRIES[:12]}}
    file.write_text(
        f'#!/bin/sh\n[ "$1" = --list ] && exec echo {shlex.quote(json.dumps(listing))}\n'
        'echo "{\\"asked_for\\": \\"$2\\"}"\n'
    )
    file.chmod(0o755)


def _write_vars(folder, names, random):
    folder.mkdir()
    for name in names:
        as_directory = ["/a.yml", "/b", "/sub/c.json", "/.d.yml", "/e.txt"]
        for form in _some(
            random.choice([["", ".yml", ".json"], [".yaml", *as_directory]]), 3, random
        ):
            file = folder / f"{name}{form}"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(_variables(random)))


WRITERS = {"yml": _write_yaml, "ini": _write_ini, "program": _write_program, "json": _write_json}
