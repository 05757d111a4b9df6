"""Why a call gets no lists. The codes are those of MLflow's scoring server, which clients already know."""

BAD_REQUEST, INVALID_VALUE = "BAD_REQUEST", "INVALID_PARAMETER_VALUE"


class Refusal(Exception):
    def __init__(self, status: int, error_code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.error_code = status, error_code


def malformed(message: str) -> Refusal:
    return Refusal(400, BAD_REQUEST, message)


def invalid(message: str) -> Refusal:
    return Refusal(400, INVALID_VALUE, message)


def too_large(message: str) -> Refusal:
    return Refusal(413, "RESOURCE_EXHAUSTED", message)


def unsupported(message: str) -> Refusal:
    return Refusal(415, BAD_REQUEST, message)
