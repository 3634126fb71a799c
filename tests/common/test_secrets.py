"""What is hidden in commands and variables, and what is not."""

import re
import shlex

import pytest

from timetrial.common.secrets import Redactor, is_secret, public_variables, without_secrets
from timetrial.study.command import HELD_SECRET, held_words


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("--password abc --lr 1", "--password (hidden) --lr 1"),
        ("--password=p4ss!word", "--password=(hidden)"),
        ("--token 'ab/c d!' x", "--token (hidden) x"),
        ("--api-key a/b+c=", "--api-key (hidden)"),
        ("--wandbKey 0123abc", "--wandbKey (hidden)"),
        ("logger.wandb.api_key=abc", "logger.wandb.api_key=(hidden)"),
        ("-H 'Authorization: Bearer a.b-c'", "-H 'Authorization: Bearer (hidden)'"),
        ("-H 'X-Api-Key: abc' x", "-H 'X-Api-Key: (hidden)' x"),
        (
            """--config '{"api_key": "abc", "lr": 1}'""",
            """--config '{"api_key": "(hidden)", "lr": 1}'""",
        ),
        (r'--config "{\"secret\":\"abc\"}"', r'--config "{\"secret\":\"(hidden)\"}"'),
        ("'s3://b/f?sv=1&sig=a%2Fb&se=2'", "'s3://b/f?sv=1&sig=(hidden)&se=2'"),
        ("--url=s3://b/f?sig=abc", "--url=s3://b/f?sig=(hidden)"),
        ("db://me:pa/ss@db.invalid/x", "db://(hidden)@db.invalid/x"),
        ("'db://me:pa$s@w0rd@db.invalid/x'", "'db://(hidden)@db.invalid/x'"),
        ("--opts WANDB.API_KEY 0123456789abcdef0123 LR 1", "--opts WANDB.API_KEY (hidden) LR 1"),
        ("--pwd abc --wandbkey 0123abc", "--pwd (hidden) --wandbkey (hidden)"),
        ("DBPASS=abc 'Server=x;Pwd=abc'", "DBPASS=(hidden) 'Server=x;Pwd=(hidden)'"),
        ("env MYSQL_PWD=abc python a.py", "env MYSQL_PWD=(hidden) python a.py"),
        ("'--password=a b' x", "'--password=(hidden)' x"),
        ("sh -c 'train --password abc' x", "sh -c 'train --password (hidden)' x"),
    ],
)
def test_a_secret_in_a_command_is_hidden(typed, shown):
    assert without_secrets(typed) == without_secrets(shown) == shown
    held, values = held_words(shlex.split(typed))
    assert [re.sub(HELD_SECRET, "(hidden)", word) for word in held] == shlex.split(shown)
    filled = [re.sub(HELD_SECRET, lambda found: values[found[1]], word) for word in held]
    assert filled == shlex.split(typed) and held_words(held) == (held, {})


@pytest.mark.parametrize(
    "typed",
    [
        "--key-column customer_identifier",
        "--data-key images --key id --sig 0.5",
        "--max-token-length 512 --num_key_value_heads=8 --pad_token '<pad>'",
        "--use_auth_token --lr 3",
        "--ckpt-key model_state_dict --monitor-key val/loss --class_token true --pat 10",
        "--bypass cache --monkey patch",
        "--password-file secrets/db.txt",
        "--token {env:HF_TOKEN} -H 'Authorization: Bearer {env:MINE}' db://me:{env:A}@db.invalid",
        "sh -c 'train --token $HF_TOKEN'",
    ],
)
def test_a_setting_stays(typed):
    assert without_secrets(typed) == typed


def test_variables_are_told_apart_by_name_and_value():
    secrets = (
        "HF_TOKEN HF_TOKEN_READ WANDB_API_KEY AWS_ACCESS_KEY_ID PGPASSWORD GITHUB_PAT MYSQL_PWD"
    )
    assert set(public_variables(dict.fromkeys(secrets.split(), "x1")).values()) == {"(hidden)"}
    settings = "TOKENIZERS_PARALLELISM MAX_TOKENS PATH PWD KEYPOINTS MAX_TOKEN_LENGTH KEY_FRAMES"
    assert [name for name in settings.split() if is_secret(name, "8")] == []
    assert is_secret("MAX_KEY", "0123456789abcdef01234567")


@pytest.mark.parametrize("size", [1, 3, 99])
def test_a_known_value_is_hidden_wherever_the_output_is_cut(size):
    redactor = Redactor(['p"ss\\word/1', "first line\nsecond line", "7", ""])
    text = 'p"ss\\word/1 "p\\"ss\\\\word/1" ?k=p%22ss%5Cword%2F1\nsecond line, seed 7 of 100'
    pieces = [redactor.hide_in_piece(text[at : at + size]) for at in range(0, len(text), size)]
    expected = '(hidden) "(hidden)" ?k=(hidden)\n(hidden), seed (hidden) of 100'
    assert "".join(pieces) + redactor.rest() == expected
