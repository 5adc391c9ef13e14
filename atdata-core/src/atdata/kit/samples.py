"""For plugins that look inside sample types: their fields, kinds and stored schemas."""

from atdata._builtin.codecs import Msgpack
from atdata._samples import extensions, kinds, nested, npy
from atdata._samples.arrays import ArrayType
from atdata._samples.batch import from_columns, from_samples, padded_column, rearranged, tuple_columns
from atdata._samples.columns import DECLINED, array_type
from atdata._samples.compare import differences
from atdata._samples.decoder import Decoder
from atdata._samples.derived import Borrowed, derived, fields_of, is_made
from atdata._samples.extensions import Extensions
from atdata._samples.file_tracker import StoredFile, note_picture
from atdata._samples.files import PICTURES, format_of
from atdata._samples.given import decoded_already
from atdata._samples.kinds import SCALARS, Kind, Moment, as_python, convert_each, required
from atdata._samples.layout import TOO_DEEP, Field, SampleLayout, is_sample_type, kinds_of, layout_of
from atdata._samples.markers import KEY
from atdata._samples.media import Draws, Media, crops_again, drawing, media_in
from atdata._samples.members import MEMBERS
from atdata._samples.mismatch import Mismatch, Unreadable, describe
from atdata._samples.picture_files import plain_picture
from atdata._samples.rates import rate_of
from atdata._samples.rebuild import _Pickler as Pickler
from atdata._samples.rebuild import dumps as pickled
from atdata._samples.rebuild import rebuild
from atdata._samples.sample import same
from atdata._samples.schema import SchemaField, class_name, classes_in
from atdata._samples.showing import counted, describe_file, is_pillow_image, size_text
from atdata._samples.spans import BUFFER, START, STOP, Spans
from atdata._samples.stacking import Allocate, stack
from atdata._samples.stored_schema import VERSION, StoredSchema, schema_of, without_classes
from atdata._samples.untyped import UNTYPED, Untyped
from atdata._samples.weight import weight_of
from atdata._samples.written import written_type

__all__ = [
    "BUFFER", "DECLINED", "KEY", "MEMBERS", "PICTURES", "SCALARS", "START", "STOP", "TOO_DEEP", "UNTYPED",
    "VERSION", "Allocate", "ArrayType", "Borrowed", "Decoder", "Draws", "Extensions", "Field", "Kind",
    "Media", "Mismatch", "Moment", "Msgpack", "Pickler", "SampleLayout", "SchemaField", "Spans", "StoredFile",
    "StoredSchema", "Unreadable", "Untyped", "array_type", "as_python", "class_name", "classes_in",
    "convert_each", "counted", "crops_again", "decoded_already", "derived", "describe", "describe_file",
    "differences", "drawing", "extensions", "fields_of", "format_of", "from_columns", "from_samples",
    "is_made", "is_pillow_image", "is_sample_type", "kinds", "kinds_of", "layout_of", "media_in", "nested",
    "note_picture", "npy", "padded_column", "pickled", "plain_picture", "rate_of", "rearranged", "rebuild",
    "required", "same", "schema_of", "size_text", "stack", "tuple_columns", "weight_of", "without_classes",
    "written_type",
]  # fmt: skip
