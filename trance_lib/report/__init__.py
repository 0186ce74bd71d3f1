"""`trance explain`: one self-contained page on what a model relies on."""

from .page import check_report, write_report

__all__ = ["check_report", "write_report"]
