"""The papers of one release, for a quality file. They hold no patient's data."""

from medagentrx.report.dossier.files import dossier_bytes, dossier_files, write_dossier

__all__ = ["dossier_bytes", "dossier_files", "write_dossier"]
