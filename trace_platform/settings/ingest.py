from datetime import timedelta

from trace_platform.settings.kinds import MIB, Duration, Group, Size


class IngestSettings(Group):
    """Ingest"""

    max_request_size: Size = 64 * MIB
    """The largest request, after decompression."""
    ingest_queue_size: Size = 128 * MIB
    """Bytes of requests that may await their commit. Past it, senders are told to retry."""
    ingest_batch_size: Size = 32 * MIB
    """Bytes of requests that share one commit. A larger request goes alone."""
    ingest_interval: Duration = timedelta(milliseconds=500)
    """The usual time between one server's commits. A full batch does not wait for it."""
