from benchmarks.speed import with_row


def test_a_row_replaces_only_itself_in_its_own_machines_table():
    page = "# Speed\n"
    for machine, name, seconds in [("A", "help", 1), ("B", "help", 2), ("A", "convert", 3), ("A", "help", 4)]:
        page = with_row(page, machine, name, f"| `{name}` | {seconds} |")
    kept = [line for line in page.splitlines() if line.startswith(("#", "| `"))]
    assert kept == ["# Speed", "### A", "| `convert` | 3 |", "| `help` | 4 |", "### B", "| `help` | 2 |"]
