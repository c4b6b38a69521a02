# frozen_string_literal: true

require 'active_record'

ActiveRecord::Base.establish_connection(ARGV[0])

# An event, polled as Solid Cable polls its messages.
class Event < ActiveRecord::Base; end

def show(name, ids)
  puts [name, *ids].join(' ')
end

show 'ActiveRecord', Event.where.not(item: %w[a b]).where(id: 1..).order(:id).map(&:id)
show 'ActiveRecord batches', Event.find_each(batch_size: 2).map(&:id)
show 'ActiveRecord top', Event.maximum(:id)
show 'ActiveRecord last top', Event.last.id
