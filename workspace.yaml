load_from:
  - python_module:
      module_name: trace_platform.definitions
      attribute: defs
      location_name: trace_platform.definitions
