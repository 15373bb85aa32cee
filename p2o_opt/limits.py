"""Every limit on input. docs/limits.md has them as a table."""

# A Paddle program, without its weights
MAX_PROGRAM_BYTES = 128_000_000
MAX_BLOCK_DEPTH = 32
MAX_LOOP_DEPTH = 8  # each loop lowers those inside it several times
MAX_JSON_CONTAINERS = 10_000_000  # an empty list takes three bytes of the file, and sixty of memory
MAX_LEGACY_ENTRIES = 2_000_000  # an empty operator takes two bytes of the file, and hundreds of memory
MAX_RANK = 32

# One Paddle operator
MAX_LOWERED_NODES = 20_000  # and ten more for each of its operands and results
MAX_ATTRIBUTE_SIZE = 1 << 20  # of a stride, a window or the like, from which lowerings build tables

# An ONNX file
MAX_ONNX_BYTES = 1 << 31  # protobuf's own limit
MAX_INLINED_NODES = 500_000

# An input or a computed tensor
MAX_ELEMENTS = 1 << 32
MAX_GENERATED_ELEMENTS = 1 << 28  # of one made from next to nothing, which onnxruntime does as it loads the model

# An archive
MAX_ARCHIVE_FILES = 100_000
MAX_FOLDER_DEPTH = 32
MAX_EXPANSION = 200  # how many times its own size it may unpack to, beyond FREE_EXPANSION_BYTES
FREE_EXPANSION_BYTES = 100_000_000
MAX_TAR_HEADER_BYTES = 1 << 24  # tarfile reads a header whole, at whatever size it claims

# Text
MAX_TEXT_BYTES = 8_000_000  # of a profile, a YAML file, a dictionary, a manifest or a saved benchmark
MAX_PROFILE_DOTS = 20_000  # tomllib's time and memory grow with the square of the parts of one key
MAX_YAML_DEPTH = 100
MAX_YAML_ITEMS = 1_000_000
MAX_PREPROCESSING_STEPS = 1000

# Samples
MAX_NPZ_BYTES = 1 << 30  # unpacked
MAX_SAMPLES_IN_FILE = 1_000_000
MAX_LABEL_BYTES = 500_000_000  # of a label file; COCO's largest has 470 MB
MAX_RESIZED_SIDE = 16_384
MAX_BATCH_PIXELS = 1 << 26  # after the resize
