"""The H100's attention.csv: the rows that ran on the cudnn backend."""

from fitting.backends import source_of

SOURCE = source_of("cudnn")
