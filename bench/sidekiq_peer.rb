# A Sidekiq application with an empty job. As a script, it publishes each line of a file.
require "json"
require "sidekiq"

Sidekiq.logger.level = Logger::WARN # qctl's Worker logs nothing for a job either

class Nothing
  include Sidekiq::Worker

  def perform(payload); end
end

if $PROGRAM_NAME == __FILE__
  File.foreach(ARGV[0]).each_slice(1000) do |lines|
    Sidekiq::Client.push_bulk("class" => Nothing, "args" => lines.map { |line| [JSON.parse(line)] })
  end
end
