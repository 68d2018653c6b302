# Runs Sidekiq for real_workers.py: ruby sidekiq_peer.rb TASK ARGUMENT...
$stdout.sync = true
task, *names = ARGV
require "sidekiq/cli" if task == "work" # which makes this process a server
require "sidekiq"

redis = {url: ENV["PEER_URL"]}
redis[:namespace] = ENV["PEER_PREFIX"] unless ENV["PEER_PREFIX"].empty?
Sidekiq.configure_client { |config| config.redis = redis }
Sidekiq.configure_server { |config| config.redis = redis }

# The same job as in steps.py.
class Step
  include Sidekiq::Worker

  def perform(name, arguments)
    folder = ENV["PEER_FOLDER"]
    note = ->(event) { File.write("#{folder}/history", "#{event} #{name} #{$$}\n", mode: "a") }
    File.write("#{folder}/arguments-#{name}", "#{arguments.inspect}\n", mode: "a")
    note.call("start")
    sleep 0.02 while File.exist?("#{folder}/hold-#{name}")
    raise "told to fail" if File.exist?("#{folder}/fail-#{name}")
    note.call("done")
  end
end

def publish(name)
  job = {"class" => Step, "args" => [name, [2**53 + 1, [], {}]], "queue" => "mail", "jid" => name}
  job["at"] = Time.now.to_f + 3600 if name == "later"
  Sidekiq::Client.push(job.merge("retry" => 0))
end

def work
  cli = Sidekiq::CLI.instance
  cli.parse(["--concurrency", "1", "--queue", "mail", "--require", __FILE__])
  if ENV["PEER_NAME"] == "sidekiq-gitlab"
    require "sidekiq-reliable-fetch"
    Sidekiq.options[:semi_reliable_fetch] = true
    Sidekiq::ReliableFetch.setup_reliable_fetch!(Sidekiq)
  end
  cli.run(boot_app: false)
end

case task
when "publish" then names.each { |name| publish(name) }
when "stream" then 0.step { |number| publish("s#{number}") && sleep(0.05) }
when "work" then work
end
