#!/usr/bin/env php
<?php
// Run this with: qctl work mail --persistent -- php child.php
// QCTL_ID is set only for a command that runs once for each message.
getenv('QCTL_ID') === false or throw new Exception('run this program with --persistent');
$answers = fopen('php://fd/3', 'w');
while (($line = fgets(STDIN)) !== false) { // the loop ends when the worker closes stdin
    $message = json_decode($line, true, flags: JSON_THROW_ON_ERROR);
    try {
        $to = $message['payload']['to'] ?? throw new Exception('no address');
        echo "sending to $to\n";
        $answer = ['status' => 'ok', 'result' => 'sent'];
    } catch (Throwable $error) {
        $answer = ['status' => 'retry', 'reason' => (string) $error];
    }
    fwrite($answers, json_encode(['id' => $message['id']] + $answer, JSON_INVALID_UTF8_SUBSTITUTE) . "\n");
}
