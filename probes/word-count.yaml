# A command whose answer must never change. It runs in this file's folder.
name: word_count
description: Counts the words in a text. Not for Chinese, which has no spaces.
version: 1.0.0
call:
  command: [python3, word_count.py]
permission: read_only
fingerprint:
  input: [{text: the quick brown fox}]
  ignore: ["$.counted_at"]
  expected_output_hash: sha256:855e04f225bf5a2249a980d0147b03a6c7527edb0608cf27bcff5a9971a94cec
cron: "*/5 9-17 * * 1-5"
timezone: Europe/Berlin
