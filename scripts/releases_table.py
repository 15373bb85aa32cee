"""Write p2o_opt/runtime/releases.toml from the releases of onnxruntime themselves.

    python scripts/releases_table.py FOLDER --arm-python PATH

Each release is installed under FOLDER, and asked for its kernels and for the opsets and IR versions that it loads.
PATH is an aarch64 Python 3.11, native or emulated, since some kernels exist only on ARM. Run this one with Python 3.11
on x86-64 Linux. After a new release, add it to RELEASES.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import onnx

TABLE = Path(__file__).parents[1] / "p2o_opt/runtime/releases.toml"
# The first of each series on PyPI.
RELEASES = [f"1.{minor}.{1 if minor == 24 else 0}" for minor in range(16, 33)]
DOMAINS = ("", "com.microsoft")
OPEN_ENDED = 2**31 - 1

# Runs in each release. Its argument is a list of tiny models, each with its opset and IR version.
QUESTIONS = """
import json, sys
import onnxruntime as ort
from onnxruntime.capi import _pybind_state as state

def loads(model):
    try:
        return bool(ort.InferenceSession(bytes.fromhex(model), providers=["CPUExecutionProvider"]))
    except Exception:
        return False

def constraints(ports):
    return [port.typeStr for port in ports]

ort.set_default_logger_severity(4)
kernels = [k for k in state.get_all_opkernel_def() if k.provider == "CPUExecutionProvider"]
print(json.dumps({
    "loads": [name for name, model in json.loads(sys.argv[1]).items() if loads(model)],
    "kernels": [(k.domain, k.op_name, *k.version_range, k.type_constraints) for k in kernels],
    "schemas": [
        (s.domain, s.name, s.since_version, constraints(s.inputs), constraints(s.outputs), list(s.attributes))
        for s in state.get_all_operator_schema()
    ],
}))
"""


def tiny_models():
    """What a registry cannot tell is found by loading a model that has it."""
    relu = "(float[1] x) => (float[1] y) { y = Relu(x) }"
    graphs = {f"opset {opset}": (8, opset, relu) for opset in range(17, onnx.defs.onnx_opset_version() + 1)}
    graphs |= {f"ir_version {version}": (version, 17, relu) for version in range(8, onnx.IR_VERSION + 1)}
    for op, kind in (("FusedConv", "float"), ("NhwcFusedConv", "float16")):
        for activation, parameters in (("Relu", "0.0"), ("HardSwish", "0.1667, 0.5")):
            node = f'com.microsoft.{op}<activation="{activation}", activation_params=[{parameters}]>(x, x)'
            graph = f"({kind}[1,1,1,1] x) => ({kind}[1,1,1,1] y) {{ y = {node} }}"
            graphs[f"com.microsoft.{op} 1 activation={activation}"] = (8, 17, graph)
    header = '<ir_version: {}, opset_import: ["" : {}, "com.microsoft" : 1]> g {}'
    return {
        name: onnx.parser.parse_model(header.format(*each)).SerializeToString().hex() for name, each in graphs.items()
    }


def install(requirement, target, machine):
    if not target.exists():
        platforms = [f"--platform=manylinux{tag}_{machine}" for tag in ("2014", "_2_27", "_2_28")]
        command = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--only-binary=:all:", *platforms]
        subprocess.run([*command, "--target", target, requirement], check=True)
    return str(target)


def ask(python, release, folder, machine):
    saved = folder / f"{release}.json"
    if not saved.exists():
        paths = [install(f"onnxruntime=={release}", folder / release, machine)]
        paths.append(install("numpy==1.26.4", folder / "numpy1", machine))  # which every release works with
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "ORT_DISABLE_TELEMETRY": "1"}
        printed = subprocess.check_output([python, "-c", QUESTIONS, json.dumps(tiny_models())], env=environment)
        saved.write_bytes(printed.splitlines()[-1])
    return json.loads(saved.read_bytes())


def abilities(answer):
    """All that a release has, as phrases: `Add 14`, `Add 14 input0=int8`, `com.microsoft.MatMulNBits 1 input5`."""
    kernels = defaultdict(list)
    for domain, op, first, last, types in answer["kernels"]:
        kernels[domain, op].append((first, last, types))
    phrases = set(answer["loads"])
    for domain, op, version, inputs, outputs, attributes in answer["schemas"]:
        # A kernel with no last version serves only its first: onnxruntime does not trust it with a later schema.
        serving = [
            t for first, last, t in kernels[domain, op] if first == version or first < version <= last < OPEN_ENDED
        ]
        if domain not in DOMAINS or not serving:
            continue
        name = f"{domain}.{op} {version}" if domain else f"{op} {version}"
        phrases.add(name)
        ports = {f"input{index}": constraint for index, constraint in enumerate(inputs)}
        ports |= {f"output{index}": constraint for index, constraint in enumerate(outputs)}
        if domain:  # these operators gain attributes and ports with no change of version
            phrases |= {f"{name} {feature}" for feature in [*attributes, *ports]}
        else:  # one port speaks for all that share its type
            first_ports = {constraint: port for port, constraint in reversed(ports.items())}
            ports = {port: constraint for constraint, port in first_ports.items()}
        for port, constraint in ports.items():
            for types in serving:
                phrases |= {f"{name} {port}={kind}" for kind in element_types(types.get(constraint))}
    return phrases


def element_types(allowed):
    if allowed is None:  # the kernel takes any
        return [name.lower() for name in onnx.TensorProto.DataType.keys()]  # noqa: SIM118 (not a dict)
    kinds = [kind.removeprefix("tensor(").removesuffix(")") for kind in allowed if kind.startswith("tensor(")]
    return [*kinds, "float16"] if "float" in kinds else kinds  # onnxruntime casts around a float kernel


def first_releases(by_release):
    """For each ability of the newest release, the oldest release since which it has never been missing."""
    since = {}
    for minor, phrases in by_release.items():
        since = {phrase: since.get(phrase, minor) for phrase in phrases}
    return since


def table(since):
    lines = ["# Written by scripts/releases_table.py. A release is the N of 1.N.", ""]
    opsets = {}
    for opset in sorted(int(phrase.split()[1]) for phrase in since if phrase.startswith("opset ")):
        ir_version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
        opsets[opset] = max(since[f"opset {opset}"], since[f"ir_version {ir_version}"])
    lines.append("# The release that first loaded each opset, in a file of that opset's lowest IR version.")
    lines.append(f"opset = {{ {', '.join(f'{opset} = {minor}' for opset, minor in opsets.items())} }}")
    lines += [
        "",
        '# "OPERATOR VERSION": the release that first had its kernel (""), and what later ones added. A standard',
    ]
    lines += ["# operator is listed only if something came later than its opset.", "[operators]"]
    operators = defaultdict(lambda: defaultdict(list))
    for phrase, minor in since.items():
        op, version, *feature = phrase.split()
        whole = phrase.partition("=")[0]  # a port's types go without saying when the port itself is as new
        if op not in ("opset", "ir_version") and (whole == phrase or since.get(whole) != minor):
            operators[op, int(version)][minor].extend(feature)
    for (op, version), features in sorted(operators.items()):
        first = since[f"{op} {version}"]
        with_opset = opsets.get(max(version, 17), first)
        later = {
            minor: " ".join(sorted(features[minor])) for minor in sorted(features) if minor > max(first, with_opset)
        }
        if later or first > with_opset or "." in op:
            cells = ", ".join(f'{minor} = "{words}"' for minor, words in {first: "", **later}.items())
            lines.append(f'"{op} {version}" = {{ {cells} }}')
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--arm-python", required=True)
    args = parser.parse_args()
    machines = {"x86_64": (sys.executable, args.folder), "aarch64": (args.arm_python, args.folder / "arm")}
    since = {}
    for machine, (python, folder) in machines.items():
        by_release = {int(each.split(".")[1]): abilities(ask(python, each, folder, machine)) for each in RELEASES}
        for phrase, minor in first_releases(by_release).items():
            since[phrase] = max(minor, since.get(phrase, minor))
    TABLE.write_text(table(since), encoding="utf-8")


if __name__ == "__main__":
    main()
