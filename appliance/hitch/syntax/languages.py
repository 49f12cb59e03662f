"""Names the language of a file, and says which nodes of its grammar are definitions."""

# A smaller file is parsed whole before the gate has written it.
_MIN_KEPT_BYTES = 16 * 1024
KEPT_SOURCE_BYTES = 256 * 1024

_SUFFIXES = {
    "python": "py pyi pyw",
    "javascript": "js jsx mjs cjs",
    "typescript": "ts mts cts",
    "tsx": "tsx",
    "go": "go",
    "rust": "rs",
    "java": "java",
    "c": "c",
    # A header may be in either language, and the grammar of C++ reads nearly all C.
    "cpp": "h cc cpp cxx hh hpp hxx",
}
_BY_SUFFIX = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}

_FUNCTION = "[(arrow_function) (function_expression) (generator_function) (class)]"
_SCRIPT = f"""
    (function_declaration name: (_) @name) @definition
    (generator_function_declaration name: (_) @name) @definition
    (class_declaration name: (_) @name) @definition
    (method_definition name: (_) @name) @definition
    (variable_declarator name: (identifier) @name value: {_FUNCTION}) @definition
    (pair key: (property_identifier) @name value: {_FUNCTION}) @definition
    (assignment_expression left: [(identifier) (member_expression)] @name right: {_FUNCTION})
        @definition
    (export_statement (_ (variable_declarator name: (identifier) @name) @definition))
    (program (_ (variable_declarator name: (identifier) @name value: (_) @value) @definition))
"""
_TYPESCRIPT = f"""{_SCRIPT}
    (public_field_definition name: (_) @name value: {_FUNCTION}) @definition
    (abstract_class_declaration name: (_) @name) @definition
    (abstract_method_signature name: (_) @name) @definition
    (function_signature name: (_) @name) @definition
    (method_signature name: (_) @name) @definition
    (interface_declaration name: (_) @name) @definition
    (type_alias_declaration name: (_) @name) @definition
    (enum_declaration name: (_) @name) @definition
    (internal_module name: (_) @name) @definition
"""
_C = """
    (function_definition declarator: (_) @declarator) @definition
    (type_definition declarator: (_) @declarator) @definition
    (struct_specifier name: (_) @name body: (_)) @definition
    (union_specifier name: (_) @name body: (_)) @definition
    (enum_specifier name: (_) @name body: (_)) @definition
    (preproc_function_def name: (_) @name) @definition
    (preproc_def name: (_) @name value: (_)) @definition
    (translation_unit (declaration (init_declarator declarator: (_) @declarator)) @definition)
"""

# Tree-sitter queries. @declarator has the name inside it, and @owner is the type of a Go method.
# @scope qualifies the names inside it, but does not define its own.
DEFINITIONS = {
    "python": """
        (function_definition name: (_) @name) @definition
        (class_definition name: (_) @name) @definition
        (type_alias_statement left: (type [(identifier) @name (generic_type (identifier) @name)]))
            @definition
        (module (expression_statement (assignment left: (identifier) @name) @definition))
    """,
    "javascript": f"""{_SCRIPT}
        (field_definition property: (_) @name value: {_FUNCTION}) @definition
    """,
    "typescript": _TYPESCRIPT,
    "tsx": _TYPESCRIPT,
    "go": """
        (function_declaration name: (_) @name) @definition
        (method_declaration receiver: (_ (_ type: (_) @owner)) name: (_) @name) @definition
        (method_elem name: (_) @name) @definition
        (type_spec name: (_) @name) @definition
        (type_alias name: (_) @name) @definition
        (source_file (_ (const_spec name: (identifier) @name) @definition))
        (source_file (_ (var_spec name: (identifier) @name) @definition))
        (source_file (_ (var_spec_list (var_spec name: (identifier) @name) @definition)))
    """,
    "rust": """
        (function_item name: (_) @name) @definition
        (function_signature_item name: (_) @name) @definition
        (struct_item name: (_) @name) @definition
        (enum_item name: (_) @name) @definition
        (union_item name: (_) @name) @definition
        (trait_item name: (_) @name) @definition
        (type_item name: (_) @name) @definition
        (const_item name: (_) @name) @definition
        (static_item name: (_) @name) @definition
        (macro_definition name: (_) @name) @definition
        (mod_item name: (_) @name body: (_)) @definition
        (impl_item type: (_) @name) @scope
    """,
    "java": """
        (class_declaration name: (_) @name) @definition
        (interface_declaration name: (_) @name) @definition
        (enum_declaration name: (_) @name) @definition
        (record_declaration name: (_) @name) @definition
        (annotation_type_declaration name: (_) @name) @definition
        (method_declaration name: (_) @name) @definition
        (constructor_declaration name: (_) @name) @definition
        (field_declaration (modifiers "static") declarator: (_ name: (_) @name)) @definition
    """,
    "c": _C,
    "cpp": f"""{_C}
        (class_specifier name: (_) @name body: (_)) @definition
        (alias_declaration name: (_) @name) @definition
    """,
}


def find_language(path: str) -> str | None:
    _, dot, suffix = path.rpartition(".")
    return _BY_SUFFIX.get(suffix.lower()) if dot else None


def needs_tree(language: str, source: bytes) -> bool:
    """Returns whether keeping a file's tree shortens the check of a patch. Python's uses none."""
    return language != "python" and _MIN_KEPT_BYTES <= len(source) <= KEPT_SOURCE_BYTES
