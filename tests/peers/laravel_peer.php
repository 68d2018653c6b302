<?php
// Runs Laravel's queue for real_workers.py: php laravel_peer.php TASK ARGUMENT...
require 'Illuminate/autoload.php';

use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Foundation\Application;
use Illuminate\Queue\Queue;
use Illuminate\Queue\WorkerOptions;

// The same job as in steps.py.
class Step
{
    public function __construct(public string $name, public array $arguments) {}

    public function handle(): void
    {
        $this->append("arguments-$this->name", json_encode($this->arguments));
        $this->append('history', "start $this->name " . getmypid());
        while (file_exists(getenv('PEER_FOLDER') . "/hold-$this->name")) {
            usleep(20_000);
            clearstatcache();
        }
        $this->append('history', "done $this->name " . getmypid());
    }

    private function append(string $file, string $line): void
    {
        file_put_contents(getenv('PEER_FOLDER') . "/$file", "$line\n", FILE_APPEND);
    }
}

class PrintingHandler extends Illuminate\Foundation\Exceptions\Handler
{
    public function report(Throwable $error)
    {
        fwrite(STDERR, "$error\n");
    }
}

$app = new Application(getenv('PEER_FOLDER'));
$url = parse_url(getenv('PEER_URL'));
$app->instance('config', new Illuminate\Config\Repository([
    'database' => ['redis' => [
        'options' => ['prefix' => getenv('PEER_PREFIX')],
        'default' => ['host' => $url['host'], 'port' => $url['port']],
    ]],
    'queue' => ['default' => 'redis', 'connections' => [
        'redis' => ['driver' => 'redis', 'connection' => 'default', 'queue' => 'mail', 'retry_after' => 90],
    ]],
]));
$app->singleton(ExceptionHandler::class, PrintingHandler::class);
$app->register(Illuminate\Redis\RedisServiceProvider::class);
$app->register(Illuminate\Bus\BusServiceProvider::class);
$app->register(Illuminate\Queue\QueueServiceProvider::class);
Queue::createPayloadUsing(fn ($connection, $queue, $payload) => ['uuid' => $payload['data']['command']->name]);

$publish = function (string $name) use ($app) {
    $job = new Step($name, [2 ** 53 + 1, []]);
    $name === 'later' ? $app['queue']->later(3600, $job) : $app['queue']->push($job);
};

if ($argv[1] === 'publish') {
    array_map($publish, array_slice($argv, 2));
} elseif ($argv[1] === 'stream') {
    for ($number = 0; ; $number++) {
        $publish("s$number");
        usleep(50_000);
    }
} else {
    // One try for each job is Laravel's default. An idle worker sleeps for a second.
    $app['queue.worker']->daemon('redis', 'mail', new WorkerOptions(timeout: 80, sleep: 1, maxTries: 1));
}
