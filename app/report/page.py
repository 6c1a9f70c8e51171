from switchpoint.stages.report.page import report

__all__ = ["report"]
