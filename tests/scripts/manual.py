"""Usage: manual.py [--run PAGE...]

Checks the READMEs and docs/ against the tree. With --run, it runs those pages' shell blocks instead.
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
SUFFIXES = {"c": "c", "cpp": "cpp", "python": "py"}
RUN_ELSEWHERE = "./run test"


def read(*patterns):
    return "\n".join(path.read_text("utf-8") for pattern in patterns for path in ROOT.glob(pattern))


def unindented(text):
    return "\n" + "\n".join(line.strip() for line in text.splitlines()) + "\n"


def links(text):
    return re.findall(r"\]\(([^)]+)\)", BLOCK.sub("", text))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def problems_of(page):
    text, headers = (
        page.read_text("utf-8"),
        read("include/weir/*", "src/cli/prometheus.c", "src/python/weir/pytest_plugin.py"),
    )
    for language, code in BLOCK.findall(text):
        if language in SUFFIXES:
            if unindented(code) not in unindented(read(f"examples/*.{SUFFIXES[language]}")):
                yield f"this is no excerpt of an example: {code.splitlines()[0]}"
        elif language not in ("sh", "text"):
            yield f"nothing tests a block of {language!r}"
    for link in links(text):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if "://" not in link and (not target.exists() or (anchor and anchor not in anchors(target))):
            yield f"dead link: {link}"
    for name in re.findall(r"`(weir_[a-z][a-z_]*|WEIR_(?:ERROR|CAP|RECOVER|COPY|WAIT)_[A-Z_]+)\b", text):
        if not re.search(rf"\b{name}\b", headers):
            yield f"no header has {name}"


def problems():
    for page in PAGES:
        yield from (f"{page.relative_to(ROOT)}: {problem}" for problem in problems_of(page))
    source = re.sub(r'"\s+"', "", read("src/**/*.c"))
    for message in re.findall(r"^\| `([^`]+)` \|", read("docs/troubleshooting.md"), re.MULTILINE):
        if message not in source:
            yield f"docs/troubleshooting.md: no message has {message!r}"
    outlines = [
        ([re.sub(r" +# .*", "", code) for _, code in BLOCK.findall(text)], links(text)[1:])
        for text in (read("README.md"), read("README.zh-CN.md"))
    ]
    if outlines[0] != outlines[1]:
        yield "the two READMEs differ in their code or their links"


def run_blocks(page):
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "sh":
            print(f"{page}: {code.splitlines()[0]}", flush=True)
            script = "\n".join(line for line in code.splitlines() if not line.startswith(RUN_ELSEWHERE))
            # The shell's -e passes over a failure on the left of &&.
            command = ["bash", "-e", "-c", script.replace(" && ", "; ")]
            done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
            if done.returncode != 0:
                yield f"{page}: this block failed:\n{code}{done.stdout.decode(errors='replace')}"


if __name__ == "__main__":
    running = sys.argv[1:2] == ["--run"]
    found = [problem for page in sys.argv[2:] for problem in run_blocks(Path(page))] if running else list(problems())
    sys.exit("\n".join(found) or 0)
