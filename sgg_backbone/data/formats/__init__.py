"""The built-in data formats, one a module.

Each module defines ``FORMAT``, a `sgg_backbone.data.Format`, and is listed in
`sgg_backbone.data.FORMATS` under its file's name. A new format needs no edit elsewhere.
"""
